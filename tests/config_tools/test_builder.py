import logging
from pathlib import Path

import pytest
from mmengine import Config

import mmship
from mmship.annotations.loader import ConcatReader, open_dataset
from mmship.compat.packages import get_installed_path
from mmship.config_tools.builder import build_config
from mmship.config_tools.schedule import set_epochs
from mmship.config_tools.traversal import iter_nested_dicts
from mmship.utils.constants import MODEL_NAMES


@pytest.mark.parametrize(
    "name", [name for name in MODEL_NAMES if name.startswith(("paper", "yolo"))]
)
def test_write_config_derives_classes_and_anchors_from_dataset(dataset_directory, name):
    config = Config.fromfile(
        mmship.write_config(dataset_directory, model=name, epochs=30, size=(192, 128))
    )
    head = config.model.bbox_head
    areas = [w * h for level in head.anchors for w, h in level]
    assert head.num_classes == 3
    assert [len(level) for level in head.anchors] == ([5] if "yolov2" in name else [2, 3])
    assert areas == sorted(areas) and 15**2 < areas[0] < areas[-1] < 40**2
    assert config.model.data_preprocessor.batch_augments is None
    assert config.test_dataloader.dataset.split == "val"
    assert [(s.get("begin", 0), s.end) for s in config.param_scheduler] == [(0, 3), (3, 30)]


def test_write_config_rescales_mmdet_schedule(dataset_directory):
    mmdet_config_path = (
        f"{get_installed_path('mmdet')}/.mim/configs/faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py"
    )
    config = Config.fromfile(
        mmship.write_config(dataset_directory, model=mmdet_config_path, epochs=6)
    )
    warm_up, step_scheduler = config.param_scheduler
    assert (warm_up.end, step_scheduler.end, step_scheduler.milestones) == (4, 6, [4, 6])
    assert config.model.roi_head.bbox_head.num_classes == 3


def test_class_names_are_not_interpolated(dataset_copy, tiny_config_path):
    name = "{{$HOME:x}} {{ fileDirname }}'\"), $\\frac{ 貨"
    for path in dataset_copy.glob("*/*.xml"):
        path.write_text(path.read_text().replace("ferry", name))
    run_directory = mmship.train(dataset_copy, model=tiny_config_path, epochs=1, size=(64, 64))
    assert (
        name
        in Config.fromfile(run_directory / "config.py").train_dataloader.dataset.metainfo.classes
    )
    assert name in mmship.Detector(run_directory / "best.pth", backend="torch").classes


def test_head_rejects_inherited_mmdet_assigner(run_cli, dataset_directory):
    Path("a.py").write_text(
        "_base_ = 'mmdet::retinanet/retinanet_r18_fpn_1x_coco.py'\n"
        "model = dict(bbox_head=dict(_delete_=True, type='CompactHead', num_classes=1))"
    )
    exit_code, _, error = run_cli(
        "train", dataset_directory, "--model", "a.py", "--backbone", "none"
    )
    assert exit_code == 2 and "MaxIoUAssigner" in error and "train_cfg=dict(_delete_=True)" in error


def build_test_config(data, model="compact", **options):
    defaults = dict.fromkeys(["backbone", "epochs", "size", "batch_size", "lr"])
    options = defaults | {"train_split": "train", "seed": 0} | options
    return build_config(ConcatReader(data), model, **options)


def get_scales(loader):
    return [tuple(node["scale"]) for node in iter_nested_dicts(loader) if "scale" in node]


def test_extending_one_epoch_run_restores_schedule(dataset_directory):
    config = build_test_config(dataset_directory, epochs=1)
    set_epochs(config, 100, 16)
    assert [(s.get("begin", 0), s.end) for s in config.param_scheduler] == [(0, 5), (5, 100)]


def test_custom_crop_size_is_kept(dataset_directory):
    Path("a.py").write_text(
        "_base_ = 'mmship::seaships/compact.py'\n"
        "_base_.train_dataloader.dataset.pipeline[2].scale = (320, 320)"
    )
    config = build_test_config(dataset_directory, "a.py")
    assert get_scales(config.train_dataloader) == [(320, 320)]
    assert get_scales(config.val_dataloader) == [(960, 544)]


PURE_PYTHON_CONFIG = """
from mmcv.ops import nms
from mmcv.transforms import LoadImageFromFile
from mmdet.datasets import CocoDataset
from mmdet.datasets.transforms import LoadAnnotations, PackDetInputs, Resize
from mmdet.models import DetDataPreprocessor, SingleStageDetector
from mmengine.dataset import DefaultSampler
from mmengine.runner import EpochBasedTrainLoop
from torch.optim import SGD
from mmship.models import CompactHead, Darknet19

default_scope = None
model = dict(
    type=SingleStageDetector,
    data_preprocessor=dict(type=DetDataPreprocessor, pad_size_divisor=32),
    backbone=dict(type=Darknet19, widen_factor=1 / 16),
    bbox_head=dict(type=CompactHead, num_classes=1, in_channels=(16, 32, 64)),
    test_cfg=dict(nms=dict(type=nms, iou_threshold=0.5)),
)
steps = [
    dict(type=LoadImageFromFile),
    dict(type=LoadAnnotations),
    dict(type=Resize, scale=(1333, 800)),
    dict(type=PackDetInputs),
]
train_dataloader = val_dataloader = dict(
    batch_size=8,
    sampler=dict(type=DefaultSampler),
    dataset=dict(type=CocoDataset, pipeline=steps, filter_cfg=dict(filter_empty_gt=True)),
)
train_cfg = dict(type=EpochBasedTrainLoop, max_epochs=12)
optim_wrapper = dict(optimizer=dict(type=SGD, lr=1e-3))
"""


def test_pure_python_config_without_visualizer_trains_at_size(dataset_directory):
    Path("a.py").write_text(PURE_PYTHON_CONFIG)
    options = dict(model="a.py", epochs=1, size=(96, 64))
    config = Config.fromfile(mmship.train(dataset_directory, **options) / "config.py")
    assert get_scales([config.train_dataloader, config.val_dataloader]) == [(96, 64)] * 2
    assert config.train_dataloader.dataset.filter_cfg.filter_empty_gt is False


def test_size_without_resize_transform_is_rejected(dataset_directory):
    Path("a.py").write_text(
        "_base_ = 'mmship::seaships/compact.py'\ndel _base_.train_dataloader.dataset.pipeline[2]"
    )
    with pytest.raises(mmship.InputError, match=r"a\.py: --size finds no .* train pipeline"):
        build_test_config(dataset_directory, "a.py", size=(64, 64))


def test_box_counts_are_logged_per_class_and_split(dataset_directory, caplog):
    caplog.set_level(logging.INFO, "mmship")
    build_test_config(dataset_directory)
    for split, image_count in (("train", 16), ("val", 7)):
        annotations = open_dataset(dataset_directory).read(split)
        names = [name for annotation in annotations for name in annotation.class_names]
        counts = ", ".join(f"{n} {names.count(n)}" for n in ("cargo", "ferry", "sailboat"))
        assert f"{split}: {image_count} images; boxes: {counts}" in caplog.text


def test_lr_and_train_split_reach_config(dataset_directory, caplog):
    config = Config.fromfile(mmship.write_config(dataset_directory, train_split="val", lr=0.02))
    assert config.optim_wrapper.optimizer.lr == 0.02
    assert config.train_dataloader.dataset.split == "val"
    assert "7 of 7 val images are also in val" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (dict(lr=0), "lr 0: must be from"),
        (dict(lr=float("nan")), "lr nan"),
        (dict(train_split="night"), "no split 'night'"),
    ],
)
def test_invalid_option_is_rejected(dataset_directory, options, cause):
    with pytest.raises(mmship.InputError, match=cause):
        mmship.write_config(dataset_directory, **options)


def test_class_order_of_initial_weights_is_kept(dataset_directory):
    config = build_test_config(dataset_directory, initial_classes=("Sailboat", "cargo", "ferry"))
    assert config.val_dataloader.dataset.metainfo.classes == ("sailboat", "cargo", "ferry")

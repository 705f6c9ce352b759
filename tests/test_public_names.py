"""Pins the documented names and the stored formats. Names may be added, but not changed."""

import dataclasses
import inspect
import json
import typing
from pathlib import Path

import mmdet.registry
import mmengine.registry
import numpy as np
import pytest
import torch

import mmship
from mmship.cli.commands import HANDLERS
from mmship.cli.main import main
from mmship.engine.checkpoint import write_checkpoint
from mmship.inference.metadata import ExportMetadata
from mmship.io.video.writer import open_video_writer
from mmship.synthetic.scenes import render_video_frames
from mmship.utils.constants import BACKENDS, MODEL_NAMES, TRACKER_NAMES

API_PARAMETERS = {
    "Detections": "boxes labels scores",
    "Detector": "weights min_score size device config backend tile parallel",
    "Follower": "tracker seed",
    "Tracker": "min_score fps",
    "bench": "weights out size device config seconds overwrite",
    "check_data": "data out labels draw overwrite",
    "compare": "data out models labels single_class epochs size batch_size seed device resume "
    "overwrite",
    "convert_data": "data out to labels",
    "demo": "out device seed overwrite",
    "detect": "sources weights out min_score size tile device backend config duration draw "
    "video_limit overwrite stop",
    "doctor": "",
    "evaluate": "data weights out split labels single_class size tile device backend config draw "
    "overwrite",
    "export": "weights out format size config overwrite",
    "find_anchors": "data out count size split labels seed draw overwrite",
    "follow": "source box out tracker truth fps duration seed draw video_limit overwrite stop",
    "split_data": "data out val test to labels seed",
    "track": "source weights out lines mask detections truth detect_every min_score size tile "
    "device backend config fps duration draw video video_limit overwrite stop",
    "train": "data out model weights backbone labels single_class epochs size batch_size seed "
    "device resume overwrite",
    "write_config": "data out model backbone labels single_class epochs size batch_size seed "
    "overwrite",
}
RESULT_ATTRIBUTES = {
    "check_data": "problems",
    "compare": "results folder",
    "convert_data": "folder",
    "detect": "ships folder",
    "evaluate": "scores",
    "split_data": "splits",
    "track": "summary folder",
}
COMMAND_OPTIONS = {
    "demo": "--device --seed --out --overwrite --json",
    "config": "--model --backbone --labels --single-class --epochs --size --batch-size --seed "
    "--out --overwrite --json",
    "train": "--model --backbone --labels --single-class --epochs --size --batch-size --seed "
    "--weights --resume --device --out --overwrite --json",
    "test": "--weights --size --device --config --split --labels --single-class --tile --backend "
    "--no-draw --out --overwrite --json",
    "compare": "--models --labels --single-class --epochs --size --batch-size --seed --resume "
    "--device --out --overwrite --json",
    "data check": "--labels --strict --no-draw --out --overwrite --json",
    "data split": "--val --test --to --labels --seed --out --json",
    "data convert": "--to --labels --out --json",
    "anchors": "--count --size --split --labels --seed --no-draw --out --overwrite --json",
    "detect": "--weights --size --device --config --min-score --tile --backend --duration "
    "--video-limit --no-draw --out --overwrite --json",
    "track": "--line --mask --weights --size --device --config --min-score --tile --backend "
    "--detect-every --detections --truth --fps --no-video --duration --video-limit "
    "--no-draw --out --overwrite --json",
    "follow": "--box --tracker --truth --fps --seed --duration --video-limit --no-draw --out "
    "--overwrite --json",
    "export": "--format --size --config --out --overwrite --json",
    "bench": "--weights --size --device --config --seconds --out --overwrite --json",
    "doctor": "--json",
}
# Registry -> type -> the constructor arguments that configs and checkpoints may store.
REGISTERED_TYPES = {
    "MODELS": {
        "CompactHead": "num_classes in_channels strides branch_kernels box_weight edge_weight",
        "CompactNeck": "in_channels out_channels kernels",
        "Darknet19": "widen_factor out_indices frozen_stages norm_cfg",
        "MobileNetV4": "depths out_indices frozen_stages",
        "MultiShipTracker": "detector pipeline tracker",
        "PassthroughNeck": "in_channels out_channels widen_factor reorg norm_cfg",
        "SemanticAggregationNeck": "in_channels out_channels",
        "SingleShipTracker": "tracker seed",
        "VGG16": "for_ssd",
        "YOLOv2Head": "num_classes in_channels strides anchors widen_factor loss "
        "initial_objectness",
        "YOLOv2Loss": "measure class_loss background_threshold noobj_weight obj_weight "
        "coord_weight class_weight prior_weight prior_images favour_small_boxes",
    },
    "TASK_UTILS": {"AlignedAssigner": "top reach alpha beta min_side slack", "YOLOv2Assigner": ""},
    "WEIGHT_INITIALIZERS": {"Darknet": "checkpoint", "ModelHub": "checkpoint"},
    "DATASETS": {
        "SeaShipsDataset": "split more_roots single_class labels",
        "ShipClipsDataset": "data_root",
        "ShipDataset": "split more_roots single_class labels",
        "ShipTracksDataset": "data_root",
    },
    "TRANSFORMS": {
        "CameraFaults": "prob",
        "DarknetColor": "hue saturation exposure",
        "DarknetJitter": "scale jitter zoom min_visible",
        "FitInput": "scale max_zoom",
        "PasteDistantShips": "prob most widths",
        "ZoomMosaic": "scale zoom stretch shift flip mosaic mosaic_zoom min_visible max_rows "
        "max_gain",
    },
    "METRICS": {"MultiShipMetric": "", "ShipMetric": "", "SingleShipMetric": ""},
    "OPTIM_WRAPPERS": {"Bf16OptimWrapper": ""},
    "OPTIM_WRAPPER_CONSTRUCTORS": {"FewGroupsConstructor": ""},
    "HOOKS": {
        "BestWeightsHook": "",
        "CurvesHook": "",
        "DivergenceHook": "patience",
        "InitialWeightsHook": "checkpoint",
        "KeepMemoryHook": "",
        "NoCheckpointHook": "",
    },
}
EXPORT_METADATA = {
    "format": 2,
    "classes": ["ship"],
    "rgb": True,
    "framing": dict(
        size=[96, 64], keep_ratio=True, max_zoom=1.5, stock=True, tight=False, padding=[1, 2, 3]
    ),
    "selection": dict(
        min_score=0.1, candidates=30, max_iou=0.5, max_ships=20, vote_iou=0.7, min_side=2
    ),
}
SOURCE_KEYS = "source frames tracker_fps cut_short interrupted"
AP_KEYS = "ap50 ap voc_11_point voc_all_point"


def assert_contains(actual_names, expected_names):
    assert set(expected_names.split()) <= set(actual_names)


def get_field_names(dataclass_type):
    return [field.name for field in dataclasses.fields(dataclass_type)]


def read_first_line(path):
    return Path(path).read_text().splitlines()[0]


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "video.mp4"
    with open_video_writer(path, 25) as write_frame:
        for index, image in enumerate(render_video_frames((192, 128), 2, seed=0)):
            write_frame(image, index / 25)
    return path


@pytest.fixture
def run_cli_json(run_cli):
    def run_command(*arguments):
        _, stdout, stderr = run_cli(*arguments, "--json")
        assert stdout, stderr
        return json.loads(stdout)

    return run_command


@pytest.fixture(scope="module")
def export_path(repository_root):
    return repository_root / "tests/stored/format-1.onnx"


@pytest.mark.parametrize("name", API_PARAMETERS)
def test_api_parameters(name):
    parameters = inspect.signature(getattr(mmship, name)).parameters
    expected = API_PARAMETERS[name].split()
    assert [parameter for parameter in parameters if parameter in expected] == expected


@pytest.mark.parametrize("name", RESULT_ATTRIBUTES)
def test_result_attributes(name):
    result_type = typing.get_type_hints(getattr(mmship, name))["return"]
    assert_contains(get_field_names(result_type), RESULT_ATTRIBUTES[name])


def test_tracker_and_follower_attributes():
    image = np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8)
    tracker, follower = mmship.Tracker(), mmship.Follower("kalman")
    assert_contains(dir(tracker.update(image, None)), "ids boxes labels scores")
    assert_contains(dir(tracker), "weakest ended")
    follower.init(image, (20, 20, 30, 15))
    assert_contains(dir(follower.track(image)), "box quality state")
    assert issubclass(mmship.InputError, mmship.MMShipError)


@pytest.mark.parametrize("command", COMMAND_OPTIONS)
def test_command_options(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert_contains(capsys.readouterr().out.split(), COMMAND_OPTIONS[command])
    assert command in HANDLERS


def test_option_values():
    assert_contains(BACKENDS, "openvino cuda torch")
    assert_contains(TRACKER_NAMES, "stms stms-paper kalman meanshift")
    assert_contains(MODEL_NAMES, "compact faster-rcnn-vgg16")
    paper_models = ("paper", "paper-iou", "paper-giou", "yolov2")
    for name in (*paper_models, "faster-rcnn", "ssd", "fcos", "rtmdet"):
        assert_contains(MODEL_NAMES, f"{name} {name}-quarter")


@pytest.mark.parametrize("registry_name", REGISTERED_TYPES)
def test_registered_types(registry_name):
    registry = getattr(mmdet.registry, registry_name)
    for name, expected in REGISTERED_TYPES[registry_name].items():
        assert_contains(inspect.signature(registry.get(name)).parameters, expected)


def test_collate_function_is_registered_with_datasets():
    assert mmdet.registry.DATASETS.get("ShipDataset")
    assert mmengine.registry.FUNCTIONS.get("stack_images")


@pytest.mark.parametrize("path", ["tests/stored/format-1.pth", "mmship/weights/ships.pth"])
def test_state_dict_keys_match_stored_checkpoint(repository_root, path):
    checkpoint = torch.load(repository_root / path, weights_only=True)
    config = mmengine.ConfigDict(checkpoint["meta"]["mmship"]["config"]["model"])
    with mmengine.registry.DefaultScope.overwrite_default_scope("mmdet"):
        model = mmdet.registry.MODELS.build(config)
    assert model.state_dict().keys() == checkpoint["state_dict"].keys()


def test_checkpoint_keys():
    loader = dict(dataset=dict(pipeline=[]))
    config = dict(model={}, test_dataloader=loader)
    write_checkpoint(Path("best.pth"), torch.nn.Identity(), config, ["ship"], {"ap": 1.0})
    metadata = dict(format=1, config=dict(model={}, test_pipeline=[]), scores={"ap": 1.0})
    assert torch.load("best.pth", weights_only=True) == dict(
        state_dict={}, meta=dict(mmship=metadata, dataset_meta=dict(classes=("ship",)))
    )


def test_export_metadata_round_trip():
    text = json.dumps(EXPORT_METADATA)
    assert ExportMetadata.from_json(text, Path("model.onnx")).to_json() == text


@pytest.mark.parametrize("key", ["framing", "selection"])
def test_export_metadata_rejects_unknown_keys(key):
    text = json.dumps(EXPORT_METADATA | {key: EXPORT_METADATA[key] | {"extra": 1}})
    with pytest.raises(mmship.InputError, match=f"unknown keys in {key}"):
        ExportMetadata.from_json(text, Path("model.onnx"))


def test_detect_output_keys(run_cli_json, video_path, export_path):
    result = run_cli_json(
        "detect", video_path, "--weights", export_path, "--min-score", 0.01, "--no-draw"
    )
    assert_contains(result, "photos frames ships failures dropped_frames interrupted out")
    record = json.loads(read_first_line(Path(result["out"], "detections.jsonl")))
    assert_contains(record, "source frame ships")
    assert_contains(record["ships"][0], "class score box")


def test_track_output_keys(run_cli_json, video_path):
    Path("boxes.txt").write_text("1,1,20,30,40,20,0.9\n2,1,21,30,40,20,0.9\n")
    options = ["--detections", "boxes.txt", "--line", "96,128,96,0", "--no-draw", "--out", "out"]
    summary = run_cli_json("track", video_path, *options)
    assert_contains(summary, f"{SOURCE_KEYS} ships classes crossings lines")
    assert_contains(summary["lines"][0], "line left right classes")
    assert read_first_line("out/crossings.csv") == "time,frame,line,id,class,direction"
    assert read_first_line("out/ships.csv") == (
        "id,class,first_time,last_time,first_frame,last_frame,direction,crossings,thumbnail"
    )


def test_follow_output_keys(run_cli_json, video_path):
    Path("boxes.txt").write_text("20,30,40,20\n" * 2)
    options = ["--truth", "boxes.txt", "--tracker", "kalman", "--no-draw", "--out", "out"]
    summary = run_cli_json("follow", video_path, *options)
    assert_contains(summary, f"{SOURCE_KEYS} tracker states scored_frames")
    assert_contains(summary, "success_auc precision centre_error mse mad")
    assert_contains(summary["states"], "tracked occluded lost")
    assert read_first_line("out/follow.csv") == "frame,time,x,y,w,h,quality,state"


def test_evaluation_output_keys(run_cli_json, dataset_directory, export_path):
    metrics = run_cli_json("test", dataset_directory, "--weights", export_path, "--no-draw")
    assert_contains(metrics, f"split images classes {AP_KEYS}")
    assert_contains(metrics["classes"]["cargo"], f"boxes detections {AP_KEYS}")


def test_dataset_output_keys(run_cli_json, dataset_directory):
    report = run_cli_json("data", "check", dataset_directory, "--no-draw")
    assert_contains(report, "format images boxes splits classes problems")
    assert_contains(
        run_cli_json("anchors", dataset_directory, "--no-draw"), "anchors mean_iou curve"
    )


def test_bench_output_keys(run_cli_json, export_path):
    report = run_cli_json("bench", "--weights", export_path, "--size", "96x64", "--seconds", 0)
    assert_contains(report, "frame timings")
    assert_contains(report["timings"][0], "backend device median_ms p90_ms fps frames")


def test_doctor_output_keys(run_cli_json):
    report = run_cli_json("doctor")
    assert_contains(report, "ok findings")
    assert_contains(report["findings"][0], "name detail fix")

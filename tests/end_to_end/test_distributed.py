import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import mmship
from mmship.inference.bundled_weights import BUNDLED_CHECKPOINT_PATH

SAVE_EACH_RANK_SCRIPT = """
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class SaveEachRank(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch):
        self.image_ids = [sample.img_id for sample in data_batch["data_samples"]]

    def after_train(self, runner):
        backend = torch.distributed.get_backend()
        weights = runner.model.module.state_dict()
        torch.save((weights, self.image_ids, backend), f"rank{runner.rank}.pth")
"""


def test_two_nodes_have_equal_weights_and_single_process_scores(
    run_python, repository_root, dataset_directory, free_port
):
    options = dict(backbone="none", single_class=True, epochs=2, batch_size=4)
    config = mmship.write_config(dataset_directory, "a.py", **options)
    Path("probe.py").write_text(SAVE_EACH_RANK_SCRIPT)
    with config.open("a") as file:
        file.write("custom_imports['imports'] += ['probe']\n")
        file.write("custom_hooks += [dict(type='SaveEachRank')]\n")
        file.write("optim_wrapper['optimizer']['lr'] = 1e-5\n")
        file.write(f"load_from = {str(BUNDLED_CHECKPOINT_PATH)!r}\n")

    def run_node(rank):
        environment = dict(NNODES="2", NODE_RANK=rank, PORT=str(free_port), PYTHON=sys.executable)
        script = [repository_root / "tools/dist_train.sh", config, "1", "--work-dir", "run"]
        run_python(*script, executable="bash", PYTHONPATH=".", OMP_NUM_THREADS="1", **environment)

    with ThreadPoolExecutor() as pool:
        list(pool.map(run_node, "01"))
    (first, image_ids, backend), (second, other_image_ids, _) = (
        torch.load(f"rank{n}.pth") for n in "01"
    )
    assert backend == "gloo" and not set(image_ids) & set(other_image_ids)
    torch.testing.assert_close(first, second, rtol=0, atol=0)

    # Seven val images do not divide between two ranks; the padding sample must not be scored.
    distributed_scores = json.loads(Path("run/history.json").read_text())[-1]
    scores = mmship.evaluate(dataset_directory, "run/epoch_2.pth", device="cpu").scores
    assert scores.ap50 > 0
    assert (distributed_scores["ap50"], distributed_scores["ap"]) == pytest.approx(
        (scores.ap50, scores.ap), abs=1e-3
    )


def test_train_command_runs_under_torchrun(
    run_python, dataset_directory, tiny_config_path, free_port
):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port}"]
    options = ["--model", tiny_config_path, "--epochs", "1", "--size", "64x64"]
    assert (
        run_python(*torchrun, "-m", "mmship", "train", dataset_directory, *options).count(
            "Output: "
        )
        == 1
    )
    (run,) = Path("work_dirs").iterdir()
    assert torch.load(run / "epoch_1.pth")["meta"]["iter"] == 16 / 4 / 2


TRAIN_BASELINES_SCRIPT = """
import sys, mmship
for name in ("faster-rcnn", "ssd", "fcos", "rtmdet"):
    recipe = dict(backbone="none", epochs=1, size=(64, 64), batch_size=4)
    mmship.train(sys.argv[1], name, model=f"{name}-quarter", **recipe)
"""


def test_baselines_train_on_two_ranks(run_python, dataset_directory, free_port):
    Path("all.py").write_text(TRAIN_BASELINES_SCRIPT)
    run_python(
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        f"--master-port={free_port}",
        "all.py",
        dataset_directory,
    )
    assert [torch.load(path)["meta"]["iter"] for path in Path().glob("*/epoch_1.pth")] == [2] * 4

import inspect
import re
import shlex
import shutil
from pathlib import Path

import pytest

import mmship
from mmship.cli.parser import build_parser
from mmship.io.image import write_image
from mmship.io.video.writer import open_video_writer
from mmship.synthetic.scenes import render_dataset, render_video_frames

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGES = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CONTRIBUTING.md",
    *sorted(REPOSITORY_ROOT.glob("docs/*.md")),
]
# Commands that need an external dataset, a camera or minutes of CPU time.
PARSE_ONLY_PATTERN = re.compile(
    r"rtsp:|env:|ship-types|harbours|SeaShips|^mmship (compare|export|demo)"
)


def iter_code_blocks(language):
    for page in PAGES:
        yield from re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def collect_commands():
    lines = (
        line for block in iter_code_blocks("sh") for line in block.replace("\\\n", "").splitlines()
    )
    return list(dict.fromkeys(line for line in lines if line.startswith("mmship ")))


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory, trained_run_directory):
    directory = tmp_path_factory.mktemp("examples")
    for name in ("my-photos", "more-photos"):
        render_dataset(directory / name, {"train": 8, "val": 2}, (96, 64), seed=0)
    with open_video_writer(directory / "harbour.mp4", 25) as write_frame:
        for index, frame in enumerate(render_video_frames((1920, 1080), 2, seed=0)):
            write_frame(frame, index / 25)
            for name in (f"frames/{index}.jpg", "harbour.jpg", "quay.jpg"):
                write_image(directory / name, frame)
    (directory / "groundtruth_rect.txt").write_text("410,220,96,40\n" * 2)
    shutil.copytree(trained_run_directory, directory / "work_dirs/train-1")
    return directory


@pytest.fixture
def example_files(example_directory):
    shutil.copytree(example_directory, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("command", collect_commands())
def test_documented_command_runs(command, run_cli, example_files):
    arguments = shlex.split(command, comments=True)[1:]
    assert build_parser().parse_args(arguments).command.startswith(arguments[0])
    if not PARSE_ONLY_PATTERN.search(command):
        extra_options = ["--epochs", "1", "--backbone", "none"] if arguments[0] == "train" else []
        exit_code, _, stderr = run_cli(*arguments, *extra_options)
        assert exit_code == 0, stderr


@pytest.mark.parametrize(
    "code", list(iter_code_blocks("python")), ids=lambda code: code.split()[-1]
)
def test_python_example_runs(code, example_files, capsys):
    if code.startswith("_base_"):
        Path("own.py").write_text(code)
        run_directory = mmship.train(
            "my-photos", model="own.py", backbone="none", epochs=1, size=(96, 64)
        )
        assert (run_directory / "metrics.json").exists()
        shutil.rmtree(run_directory)
    else:
        exec(code.replace("epochs=40", "epochs=1, backbone='none'"), {})
        assert capsys.readouterr().out


@pytest.mark.parametrize("name", mmship.__all__)
def test_api_reference_lists_public_name_and_parameters(name):
    reference = (REPOSITORY_ROOT / "docs/api.md").read_text()
    section = re.search(rf"^### `{name}`\n(.*?)(?=^##|\Z)", reference, re.M | re.S)
    assert section, f"docs/api.md has no section for {name}"
    member = getattr(mmship, name)
    if not (inspect.isclass(member) and issubclass(member, Exception)):
        assert set(inspect.signature(member).parameters) <= set(re.findall(r"\w+", section[1]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in slugs, f"{file}#{anchor}"

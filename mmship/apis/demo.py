"""`mmship demo`: `detect` and `track` on a rendered scene, with no input files."""

from mmship.apis import detect, track
from mmship.io.image import write_image
from mmship.io.video.writer import open_video_writer
from mmship.synthetic.scenes import render_video_frames
from mmship.utils.fileio import PathLike
from mmship.utils.logging import logger
from mmship.utils.output_directory import create_output_directory, lock_output_directories
from mmship.utils.validation import check_device, check_seed

SCENE_SIZE = (960, 540)
FPS = 25
FRAME_COUNT = 125
COUNTING_LINE = (480, 530, 480, 200)
IMAGE_FILE = "scene.jpg"
VIDEO_FILE = "scene.mp4"


@lock_output_directories
def demo(
    out: PathLike | None = None,
    *,
    device: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> track.TrackReport:
    """Render a harbor as an image and a video, and detect, track and count its ships."""
    check_seed(seed)
    check_device(device)
    output_files = (IMAGE_FILE, VIDEO_FILE, *detect.OUTPUT_FILES, *track.OUTPUT_FILES)
    directory = create_output_directory(out, "demo", output_files, overwrite=overwrite)
    logger.info("Rendering a synthetic harbor scene. The model was trained on real images.")
    with open_video_writer(directory / VIDEO_FILE, FPS) as write_frame:
        for index, image in enumerate(render_video_frames(SCENE_SIZE, FRAME_COUNT, seed)):
            write_frame(image, index / FPS)
            if index == FRAME_COUNT // 4:
                write_image(directory / IMAGE_FILE, image)
    input_paths = [directory / IMAGE_FILE, directory / VIDEO_FILE]
    detect.detect(input_paths, out=directory, device=device, overwrite=True)
    return track.track(
        directory / VIDEO_FILE, out=directory, lines=[COUNTING_LINE], device=device, overwrite=True
    )

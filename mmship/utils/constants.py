"""Shared defaults, limits and the lists of valid option values."""

_PAPER_MODELS = ("paper", "paper-iou", "paper-giou", "yolov2")
_BASELINE_MODELS = ("faster-rcnn", "ssd", "fcos", "rtmdet")
FULL_WIDTH_MODEL_NAMES = ("compact", *_PAPER_MODELS, *_BASELINE_MODELS, "faster-rcnn-vgg16")
MODEL_NAMES = (
    *FULL_WIDTH_MODEL_NAMES,
    *(f"{name}-quarter" for name in (*_PAPER_MODELS, *_BASELINE_MODELS)),
)
DEFAULT_MODEL = "compact"
DEFAULT_COMPARE_EPOCHS = 100
MAX_EPOCHS = 100_000
NO_PRETRAINED_BACKBONE = "none"
BUNDLED_WEIGHTS_NAME = "bundled"  # The `weights` value that selects the bundled model.
BACKENDS = ("openvino", "cuda", "torch")
LABEL_FORMATS = ("voc", "coco", "yolo")
INPUT_LABEL_FORMATS = (*LABEL_FORMATS, "cvat", "labelme")  # The last two are not written.
EXPORT_FORMATS = ("onnx", "openvino")
TRACKER_NAMES = ("stms", "stms-paper", "kalman", "meanshift")
DEFAULT_TRACKER = "stms"
DEFAULT_MIN_SCORE = 0.45
DEFAULT_VIDEO_LIMIT_GB = 20.0  # For the video of a live source.
MAX_STRIDE_PIXELS = 32
MAX_INPUT_SIDE_PIXELS = 8192
MAX_WEIGHTS_MB = 8192

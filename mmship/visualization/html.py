"""Renders self-contained HTML pages with no scripts. All template values are escaped."""

import base64

import cv2
from jinja2 import Environment, PackageLoader, StrictUndefined

from mmship.structures.bbox import Array

_ENVIRONMENT = Environment(
    loader=PackageLoader("mmship.visualization", "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(template_name: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template_name).render(values)


def encode_data_url(image: Array | bytes) -> str:
    """Encode a BGR array as JPEG, or embed the bytes of a PNG file."""
    if isinstance(image, bytes):
        return f"data:image/png;base64,{base64.b64encode(image).decode()}"
    _, data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])
    return f"data:image/jpeg;base64,{base64.b64encode(data.tobytes()).decode()}"

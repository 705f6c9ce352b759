"""The table, plots and page that `mmship compare` writes."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from mmship.annotations.sample import ImageAnnotation
from mmship.evaluation.functional.error_analysis import (
    AREA_RANGES_SQUARE_PIXELS,
    BOOTSTRAP_SAMPLE_COUNT,
    ErrorAnalysis,
)
from mmship.evaluation.functional.mean_ap import COCO_RECALL_THRESHOLDS
from mmship.inference.preprocess import Preprocessor
from mmship.io.image import read_image, resize_antialiased
from mmship.visualization.html import encode_data_url, render_page
from mmship.visualization.plots import create_subplots

SPEED_PLOT_FILE = "speed-accuracy.png"
PR_PLOT_FILE = "precision-recall.png"
PLOT_FILES = (SPEED_PLOT_FILE, PR_PLOT_FILE)
COLUMNS = (
    "Model",
    "AP50",
    "AP",
    "AP behind the best",
    "Parameters, M",
    "GFLOPs",
    "Weights, MB",
    "Latency, ms",
    "Input",
    "Start",
)
MAX_CURVES = 24
WORST_IMAGE_COUNT = 6
RANDOM_IMAGE_COUNT = 3
PREVIEW_PREPROCESSOR = Preprocessor((960, 544), max_zoom=1)

type Results = Mapping[str, Mapping[str, Any]]


def format_table_rows(results: Results) -> list[list[str]]:
    def format_interval(interval: Sequence[float]) -> str:
        return " to ".join(f"{round(value, 1) + 0.0}" for value in interval)  # Avoids -0.0.

    return [
        [
            name,
            *(
                f"{result[metric]:.1f} ({format_interval(result[f'{metric}_interval'])})"
                for metric in ("ap50", "ap")
            ),
            format_interval(result["ap_gap_interval"])
            if any(result["ap_gap_interval"])
            else "best",
            f"{result['parameters'] / 1e6:.2f}",
            f"{result['flops'] / 1e9:.2f}",
            f"{result['file_bytes'] / 1e6:.1f}",
            f"{result['latency_ms']:.1f}",
            "{}x{}".format(*result["input_size"]),
            result["start"],
        ]
        if result["status"] == "ok"
        else [name, "failed", *[""] * (len(COLUMNS) - 2)]
        for name, result in results.items()
    ]


def format_markdown_table(results: Results) -> str:
    def format_row(cells: Sequence[str]) -> str:
        escaped = (re.sub(r"[\\`*\[\]<>|&]|\b_|_\b", r"\\\g<0>", cell) for cell in cells)
        return f"| {' | '.join(escaped)} |"

    return "\n".join(
        [
            format_row(COLUMNS),
            "|---" * len(COLUMNS) + "|",
            *map(format_row, format_table_rows(results)),
        ]
    )


def render_comparison(
    output_directory: Path,
    settings: Mapping[str, Any],
    results: Results,
    analyses: Mapping[str, ErrorAnalysis],
    annotations: Sequence[ImageAnnotation],
) -> str:
    """Return the report's HTML, and write its plots to `output_directory`."""
    plots = []
    if analyses:
        _plot_speed(output_directory / SPEED_PLOT_FILE, {name: results[name] for name in analyses})
        _plot_curves(output_directory / PR_PLOT_FILE, analyses)
        plots = [encode_data_url((output_directory / name).read_bytes()) for name in PLOT_FILES]
    examples = [
        {
            "index": index,
            "reason": reason,
            "annotation": annotations[index],
            "url": _encode_preview(annotations[index]),
        }
        for index, reason in _select_examples(list(analyses.values())).items()
    ]
    return render_page(
        "compare.html",
        settings=settings,
        columns=COLUMNS,
        rows=format_table_rows(results),
        results=results,
        analyses=analyses,
        image_count=len(annotations),
        bootstrap_sample_count=BOOTSTRAP_SAMPLE_COUNT,
        area_ranges=AREA_RANGES_SQUARE_PIXELS,
        plots=plots,
        examples=examples,
    )


def _select_examples(analyses: Sequence[ErrorAnalysis]) -> dict[int, str]:
    """Return the reason by image index: each model's worst in rotation, then a random sample."""
    rankings = []
    for analysis in analyses:
        error_counts = [
            (match.false_negative_mask.sum(), match.false_positive_mask.sum())
            for match in analysis.match_results
        ]
        worst = sorted(range(len(error_counts)), key=error_counts.__getitem__, reverse=True)[
            :WORST_IMAGE_COUNT
        ]
        rankings.append([index for index in worst if any(error_counts[index])])
    interleaved = dict.fromkeys(i for i in chain(*zip_longest(*rankings)) if i is not None)
    reasons = dict.fromkeys(
        [*interleaved][: max(WORST_IMAGE_COUNT, len(analyses))], "among the worst misses"
    )
    count = len(analyses[0].match_results) if analyses else 0
    for index in np.random.default_rng(0).permutation(count)[:RANDOM_IMAGE_COUNT].tolist():
        reasons.setdefault(index, "drawn at random")
    return reasons


def _encode_preview(annotation: ImageAnnotation) -> str:
    return encode_data_url(
        resize_antialiased(
            read_image(annotation.image_path),
            PREVIEW_PREPROCESSOR.compute_sizes(annotation.size)[0],
        )
    )


def _get_line_style(index: int) -> dict[str, Any]:
    return {"color": f"C{index % 10}", "linestyle": "-" if index < 10 else "--"}


def _plot_speed(path: Path, results: Results) -> None:
    with create_subplots(path, 2, width=5) as all_axes:
        for axes, metric in zip(all_axes, ("ap50", "ap"), strict=True):
            markers = []
            for index, result in enumerate(results.values()):
                axes.plot(
                    [result["latency_ms"]] * 2,
                    result[f"{metric}_interval"],
                    **_get_line_style(index),
                )
                markers += axes.plot(
                    result["latency_ms"], result[metric], "o", color=_get_line_style(index)["color"]
                )
            axes.set(xlabel="latency, ms", ylabel=f"{metric.upper()}, %")
            axes.set_xlim(0, 1.08 * max(result["latency_ms"] for result in results.values()))
            axes.set_ylim(bottom=0)
        axes.figure.legend(markers, [*results], loc="outside lower center", ncols=4)


def _plot_curves(path: Path, analyses: Mapping[str, ErrorAnalysis]) -> None:
    classes = next(iter(analyses.values())).scores.classes
    most_common = sorted(classes, key=lambda name: -classes[name].boxes)[:MAX_CURVES]
    names = [name for name in classes if name in most_common and classes[name].boxes]
    with create_subplots(path, len(names), width=max(2.8, 8 / len(names)), height=3.2) as all_axes:
        for axes, name in zip(all_axes, names, strict=True):
            lines = [
                axes.plot(
                    COCO_RECALL_THRESHOLDS,
                    analysis.scores.classes[name].precision,
                    **_get_line_style(index),
                )[0]
                for index, analysis in enumerate(analyses.values())
            ]
            axes.set(title=name[:30], xlabel="recall", xlim=(0, 1), ylim=(0, 1.02))
        for axes in all_axes[::4]:
            axes.set_ylabel("precision")
        axes.figure.legend(lines, [*analyses], loc="outside lower center", ncols=4)

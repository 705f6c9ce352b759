"""Command handlers: each calls one API function and formats its result."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import mmship
from mmship.cli.signals import stop_on_signals

INTERRUPTED_EXIT_CODE = 130


@dataclass(frozen=True, slots=True)
class CommandResult:
    text: str
    content: dict[str, Any]  # What --json prints.
    out: Path | None = None
    errors: list[str] = field(default_factory=list)
    exit_code: int = 0


def is_main_rank() -> bool:
    """Under torchrun, only rank 0 prints."""
    return os.environ.get("RANK", "0") == "0"


def run_demo(**options: Any) -> CommandResult:
    result = _format_track_report(mmship.demo(**options))
    return replace(result, text=f"{result.text}\nThe scene is rendered.")


def run_config(**options: Any) -> CommandResult:
    return CommandResult("", {}, mmship.write_config(**options))


def run_train(**options: Any) -> CommandResult:
    output_directory = mmship.train(**options)
    if not is_main_rank():
        return CommandResult("", {})
    metrics = json.loads((output_directory / "metrics.json").read_text(encoding="utf-8"))
    return CommandResult(
        "best.pth: val AP50 {ap50:.1f}, AP {ap:.1f}".format(**metrics), metrics, output_directory
    )


def run_test(**options: Any) -> CommandResult:
    result = mmship.evaluate(**options)
    text = f"{result.scores.images} images of the {result.split} split\n{result.scores}"
    return CommandResult(text, result.as_dict(), result.folder)


def run_compare(**options: Any) -> CommandResult:
    comparison = mmship.compare(**options)
    results = comparison.results
    errors = [
        f"{name} failed: {result['error']}" for name, result in results.items() if "error" in result
    ]
    return CommandResult(comparison.table, results, comparison.folder, errors, int(bool(errors)))


def run_data_check(strict: bool = False, **options: Any) -> CommandResult:
    report = mmship.check_data(**options)
    result, count = _format_dataset_report(report), len(report.problems)
    lines = [*(problem.message for problem in report.problems), result.text]
    text = "\n".join([*lines, f"{_format_count(count, 'problem')}."])
    return replace(result, text=text, exit_code=2 if strict and count else 0)


def run_data_split(**options: Any) -> CommandResult:
    return _format_dataset_report(mmship.split_data(**options))


def run_data_convert(**options: Any) -> CommandResult:
    return _format_dataset_report(mmship.convert_data(**options))


def _format_dataset_report(report: Any) -> CommandResult:
    splits, classes = (
        ", ".join(f"{name} {count:,}" for name, count in counts.items())
        for counts in (report.splits, report.classes)
    )
    text = f"{report.format.upper()} labels. Images: {splits}. Boxes: {classes or 'none'}."
    if report.background or report.ignored:
        text += f" Background images: {report.background:,}. Ignored boxes: {report.ignored:,}."
    return CommandResult(text, report.as_dict(), report.folder)


def run_anchors(**options: Any) -> CommandResult:
    report = mmship.find_anchors(**options)
    sizes, mean_iou = report.anchors.sizes, report.anchors.mean_iou
    text = f"{', '.join(f'{w:g}x{h:g}' for w, h in sizes)} (average IoU {mean_iou:.3f})"
    content = {"anchors": sizes, "mean_iou": mean_iou, "curve": report.curve}
    return CommandResult(text, content, report.folder)


def run_detect(**options: Any) -> CommandResult:
    with stop_on_signals() as stop:
        report = mmship.detect(**options, stop=stop)
    content = report.as_dict()
    input_counts = {"image": report.image_count, "video frame": report.frames}
    input_text = " and ".join(
        _format_count(count, noun) for noun, count in input_counts.items() if count
    )
    text = f"Detected {_format_count(report.ships, 'ship')} in {input_text or 'nothing'}"
    text += ", counted once per frame." if report.frames else "."
    return _create_video_result(text, content, report.folder, report.failures)


def _create_video_result(
    text: str, content: dict[str, Any], out: Path, error_messages: Sequence[str | None]
) -> CommandResult:
    errors = list(filter(None, error_messages))
    if dropped_count := content.get("dropped_frames"):
        text += f"\n{_format_count(dropped_count, 'frame')} dropped: processing was too slow."
    if gap_count := content.get("gaps"):
        gaps = _format_count(gap_count, "gap")
        text += f"\nNot observed: {content['gap_seconds']:.1f} s in {gaps}; see gaps.csv."
    if content.get("camera_moves"):
        text += f"\nThe camera moved, which paused counting for {content['paused_seconds']:.1f} s."
    if content.get("interrupted"):
        errors.append("interrupted; the results so far are kept")
        return CommandResult(text, content, out, errors, INTERRUPTED_EXIT_CODE)
    return CommandResult(text, content, out, errors, 2 if errors else 0)


def run_track(**options: Any) -> CommandResult:
    with stop_on_signals() as stop:
        return _format_track_report(mmship.track(**options, stop=stop))


def _format_track_report(report: Any) -> CommandResult:
    summary = report.summary
    ships, frames = (_format_count(summary[f"{noun}s"], noun) for noun in ("ship", "frame"))
    text = f"Tracked {ships} in {frames}."
    for line_number, counts in enumerate(summary["lines"], 1):
        text += "\nLine {}: {left} crossed to its left, {right} to its right.".format(
            line_number, **counts
        )
    if "hota" in summary:
        text += "\nHOTA {hota:.1f}, MOTA {mota:.1f}, IDF1 {idf1:.1f}".format(**summary)
    return _create_video_result(text, summary, report.folder, [report.error_message])


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def run_export(**options: Any) -> CommandResult:
    report = mmship.export(**options)
    errors = {"box_error": report.box_error, "score_error": report.score_error}
    text = "Difference from the original: {box_error:.2g} pixels, {score_error:.2g} in score."
    return CommandResult(text.format(**errors), errors, report.path)


def run_bench(**options: Any) -> CommandResult:
    report = mmship.bench(**options)
    lines = [
        f"{row.backend:9} {row.device:7} {row.median_ms:8.2f} ms {row.fps:8.1f} per second"
        for row in report.timings
    ]
    text = "\n".join(["One {}x{} frame at a time:".format(*report.frame), *lines])
    return CommandResult(text, report.as_dict(), report.folder)


def run_follow(**options: Any) -> CommandResult:
    with stop_on_signals() as stop:
        report = mmship.follow(**options, stop=stop)
    summary = report.summary
    states = ", ".join(f"{count} {state}" for state, count in summary["states"].items() if count)
    text = f"{summary['frames']} frames ({states}), at {summary['tracker_fps']:.0f} per second."
    if "success_auc" in summary:
        text += (
            "\nSuccess AUC {success_auc:.1f}, precision {precision:.1f}, "
            "center error {centre_error:.1f} px, MSE {mse:.1f}, MAD {mad:.1f}"
        ).format(**summary)
    return _create_video_result(text, summary, report.folder, [report.error_message])


def run_doctor() -> CommandResult:
    checks = mmship.doctor()
    lines = [
        f"{check.name:14} {check.detail}" + (f"\n{'':14} FIX: {check.fix}" if check.fix else "")
        for check in checks
    ]
    has_failures = any(check.fix for check in checks)
    content = {"ok": not has_failures, "findings": [check.as_dict() for check in checks]}
    return CommandResult("\n".join(lines), content, exit_code=int(has_failures))


# Keyed by the command as typed on the command line.
HANDLERS: dict[str, Callable[..., CommandResult]] = {
    "demo": run_demo,
    "config": run_config,
    "train": run_train,
    "test": run_test,
    "compare": run_compare,
    "data check": run_data_check,
    "data split": run_data_split,
    "data convert": run_data_convert,
    "anchors": run_anchors,
    "detect": run_detect,
    "track": run_track,
    "follow": run_follow,
    "export": run_export,
    "bench": run_bench,
    "doctor": run_doctor,
}

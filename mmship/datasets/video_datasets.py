"""MMDetection video datasets for single-object and multi-object tracking."""

from collections.abc import Iterator
from typing import Any

import torch
from mmdet.datasets import BaseVideoDataset
from mmdet.registry import DATASETS
from mmdet.structures import DetDataSample, TrackDataSample
from mmengine.structures import InstanceData

from mmship.annotations.sequences import find_mot_sequences, find_sot_sequences
from mmship.io.video.base import Frame
from mmship.io.video.file_source import FileSource
from mmship.structures.bbox import xywh_to_xyxy
from mmship.structures.instances import Tracks
from mmship.utils.errors import InputError


@DATASETS.register_module()
class ShipClipsDataset(BaseVideoDataset):
    """One video for each SOT sequence below `data_root`, for use with `TrackImgSampler`.

    Frames are decoded sequentially from the video, so use at most one dataloader worker.
    """

    _fully_initialized: bool = False

    def __init__(self, data_root: str, **options: Any) -> None:
        self._next_index: tuple[int, int] | None = None
        self._frames: Iterator[Frame] = iter(())
        super().__init__(data_root=data_root, **{"test_mode": True, **options})

    def full_init(self) -> None:
        if not self._fully_initialized:
            self.sequences = self._find_sequences()
            self._fully_initialized = True

    def __len__(self) -> int:
        return len(self.sequences)

    def get_len_per_video(self, index: int) -> int:
        return len(self.sequences[index].ground_truth)

    def prepare_data(self, index: tuple[int, int]) -> dict[str, Any]:
        video_id, frame_id = index
        sequence, frame = self.sequences[video_id], self._read_frame(video_id, frame_id)
        metainfo = {
            "video_id": video_id,
            "video": sequence.name,
            "frame_id": frame_id,
            "time": frame.time,
        }
        frame_sample = DetDataSample(
            metainfo=metainfo, **self._build_instances(sequence.ground_truth, frame_id)
        )
        sample = TrackDataSample()
        sample.video_data_samples = [frame_sample]
        image = torch.from_numpy(frame.image)
        return {"inputs": image.permute(2, 0, 1)[None], "data_samples": sample}

    def _find_sequences(self) -> list[Any]:
        return find_sot_sequences(self.data_root)

    def _build_instances(self, ground_truth: Any, frame_id: int) -> dict[str, InstanceData]:
        boxes = torch.from_numpy(xywh_to_xyxy(ground_truth[[frame_id]]))
        return {"gt_instances": InstanceData(bboxes=boxes)}

    def _read_frame(self, video_id: int, frame_id: int) -> Frame:
        source = self.sequences[video_id].source
        if self._next_index != (video_id, frame_id):
            self._frames = iter(FileSource(source))
        self._next_index = (video_id, frame_id + 1)
        for frame in self._frames:
            if frame.number == frame_id + 1:
                return frame
            if frame.number > frame_id:  # The source skipped an unreadable image.
                break
        raise InputError(f"{source}: frame {frame_id + 1} has ground truth but cannot be read")


@DATASETS.register_module()
class ShipTracksDataset(ShipClipsDataset):
    """One video for each MOT sequence with a `gt.txt`, up to its last annotated frame."""

    def get_len_per_video(self, index: int) -> int:
        return self.sequences[index].ground_truth.last_frame

    def _find_sequences(self) -> list[Any]:
        return find_mot_sequences(self.data_root)

    def _build_instances(self, ground_truth: Any, frame_id: int) -> dict[str, InstanceData]:
        return {
            "gt_instances": _to_instances(ground_truth.get_ground_truth(frame_id + 1)),
            "ignored_instances": _to_instances(ground_truth.get_unscored(frame_id + 1)),
        }


def _to_instances(tracks: Tracks) -> InstanceData:
    fields = {"bboxes": tracks.boxes, "labels": tracks.labels, "instances_ids": tracks.ids}
    return InstanceData(**{name: torch.from_numpy(field) for name, field in fields.items()})

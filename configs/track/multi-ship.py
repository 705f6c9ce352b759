# Tracks every ship in the clips in data/clips. For another detector, inherit from its config.
_base_ = "../seaships/compact.py"

custom_imports = dict(imports=["mmship"])
_base_.model.bbox_head.num_classes = 1  # As in the bundled weights.
model = dict(
    _delete_=True,
    type="MultiShipTracker",
    detector=_base_.model,
    pipeline=_base_.test_dataloader.dataset.pipeline,
)

test_dataloader = dict(
    _delete_=True,
    batch_size=1,
    num_workers=0,
    sampler=dict(type="TrackImgSampler"),
    dataset=dict(type="ShipTracksDataset", data_root="data/clips"),
)
test_evaluator = dict(_delete_=True, type="MultiShipMetric")
custom_hooks = []

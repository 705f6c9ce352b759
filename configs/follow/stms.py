# One-pass evaluation on the clips in data/clips.
custom_imports = dict(imports=["mmship"])
default_scope = "mmdet"

model = dict(type="SingleShipTracker", tracker="stms", seed=0)
custom_hooks = [dict(type="NoCheckpointHook")]

test_dataloader = dict(
    batch_size=1,
    num_workers=0,
    sampler=dict(type="TrackImgSampler"),
    dataset=dict(type="ShipClipsDataset", data_root="data/clips"),
)
test_evaluator = dict(type="SingleShipMetric")
test_cfg = dict(type="TestLoop")

# SeaShips as published, with its official split. `mmship config` substitutes other datasets.
data_root = "data/SeaShips"
batch_size = 16  # per process
test_size = (480, 480)  # width, height
train_size = (608, 608)  # the largest of the multi-scale sizes

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="DarknetJitter", scale=train_size, jitter=0.2, zoom=(0.7, 1.3)),
    dict(type="DarknetColor", hue=0.03, saturation=1.5, exposure=1.5),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=test_size, keep_ratio=False),
    # After the resize, so that ground truth stays in original image coordinates, like predictions.
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="PackDetInputs"),
]

train_dataloader = dict(
    batch_size=batch_size,
    num_workers=4,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        type="SeaShipsDataset", data_root=data_root, split="train", pipeline=train_pipeline
    ),
)
val_dataloader = dict(
    batch_size=8,
    num_workers=2,
    persistent_workers=True,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="SeaShipsDataset",
        data_root=data_root,
        split="val",
        test_mode=True,
        pipeline=test_pipeline,
    ),
)
test_dataloader = {**val_dataloader, "dataset": {**val_dataloader["dataset"], "split": "test"}}

val_evaluator = dict(type="ShipMetric")
test_evaluator = val_evaluator

# The training recipe of `compact`. The baselines share it, so that only the models differ.
_base_ = ["seaships.py", "schedule.py", "runtime.py"]

frame_size = (960, 544)  # width, height. `mmship config` adapts it to the dataset.
max_epochs = 100
warmup_epochs = 5

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="ZoomMosaic", scale=frame_size),
    dict(type="DarknetColor", hue=0.03, saturation=1.5, exposure=1.5),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="FitInput", scale=frame_size, max_zoom=2.0),
    dict(type="LoadAnnotations", with_bbox=True),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(collate_fn=dict(type="stack_images"), dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

train_cfg = dict(max_epochs=max_epochs, val_interval=5)
optim_wrapper = dict(
    constructor="FewGroupsConstructor",
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.3))),
)
_base_.param_scheduler[0].end = _base_.param_scheduler[1].begin = warmup_epochs
_base_.param_scheduler[1].end = max_epochs

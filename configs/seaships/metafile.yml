# FLOPs are those of the convolutions at 480x480, at two per multiply-add.
# Scores on SeaShips are not measured, so no model lists results or weights.
Collections:
  - Name: Semantic aggregation
    Metadata:
      Training Data: SeaShips
      Architecture: [Darknet-19, YOLOv2]
    Paper:
      URL: https://doi.org/10.7717/peerj-cs.2624
      Title: Ship detection based on semantic aggregation for video surveillance images with complex backgrounds
    README: docs/detector.md

Models:
  - Name: compact
    In Collection: Semantic aggregation
    Config: configs/seaships/compact.py
    Metadata: {Epochs: 100, Parameters: 1087198, FLOPs: 1773302400}
  - Name: paper
    In Collection: Semantic aggregation
    Config: configs/seaships/paper.py
    Metadata: {Epochs: 160, Parameters: 53448791, FLOPs: 43534540800}
  - Name: paper-iou
    In Collection: Semantic aggregation
    Config: configs/seaships/paper-iou.py
    Metadata: {Epochs: 160, Parameters: 53448791, FLOPs: 43534540800}
  - Name: paper-giou
    In Collection: Semantic aggregation
    Config: configs/seaships/paper-giou.py
    Metadata: {Epochs: 160, Parameters: 53448791, FLOPs: 43534540800}
  - Name: paper-quarter
    In Collection: Semantic aggregation
    Config: configs/seaships/paper-quarter.py
    Metadata: {Epochs: 160, Parameters: 3351743, FLOPs: 2799360000}
  - Name: yolov2
    In Collection: Semantic aggregation
    Config: configs/seaships/yolov2.py
    Metadata: {Epochs: 160, Parameters: 50583639, FLOPs: 39056947200}

"""Reading and editing of MMDetection configs, without torch."""

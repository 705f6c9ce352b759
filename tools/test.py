"""MMDetection's test.py, with mmship's patches applied."""

from mmship.compat.mmdet_tools import load_mmdet_tool

if __name__ == "__main__":
    load_mmdet_tool("test.py").main()

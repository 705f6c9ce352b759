_base_ = "stms.py"

model = dict(tracker="stms-paper")

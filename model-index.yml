Import:
  - configs/seaships/metafile.yml

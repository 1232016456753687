# Feature vectors: 700 music clips as 124 audio features, with 2,945 genre labels by 44 crowd workers
# (Rodrigues, Pereira and Ribeiro, Pattern Recognition Letters 2013; clips by Tzanetakis and Cook, 2002).
#
#   whosaid run pipelines/music.yaml
name: music
data:
  grades: ../../shared/data/music/grades.csv
  items: ../../shared/data/music/items.parquet
  reference: ../../shared/data/music/gold.csv
  validation_share: 0.2
methods: [bn, dn, kernel-em]
replicates: 1

# Text, with an encoder that the run chooses: 4,999 sentences of film reviews, with 27,746 grades by 203 crowd workers
# (Rodrigues, Pereira and Ribeiro, Pattern Recognition Letters 2013; sentences by Pang and Lee, 2005).
#
#   whosaid run pipelines/sentiment.yaml
name: sentiment
data:
  grades: ../../shared/data/sentiment/grades.csv
  items: ../../shared/data/sentiment/items.parquet
  reference: ../../shared/data/sentiment/gold.csv
classes: [negative, positive]
methods: [bn, kernel-em]
replicates: 1

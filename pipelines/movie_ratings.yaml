# Long texts, without a download: 1,491 film reviews, with 7,394 ratings by 135 crowd workers
# (Rodrigues, Lourenço, Ribeiro and Pereira, TPAMI 2017; reviews by Pang and Lee, 2005).
#
#   whosaid run pipelines/movie_ratings.yaml
name: movie_ratings
data:
  grades: ../../shared/data/movie_ratings/grades.csv
  items: ../../shared/data/movie_ratings/items.parquet
  reference: ../../shared/data/movie_ratings/gold.csv
  validation_share: 0.2
classes: [0, 1, 2, 3]
methods: [kernel-em]  # networks are slow on vectors this wide
backbone: {name: hashing}

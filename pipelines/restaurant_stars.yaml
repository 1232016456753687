# A rating: five crowd workers guess the stars of each of 1,755 short reviews, and the reviewers' own stars test the
# model (Abraham et al., CEBaB, 2022).
#
#   whosaid run pipelines/restaurant_stars.yaml
name: restaurant_stars
data:
  grades: ../../shared/data/restaurant_stars/grades.csv
  items: ../../shared/data/restaurant_stars/items.parquet
  reference: ../../shared/data/restaurant_stars/gold.csv
answer_type: rating
range: [1, 5]
refer_below: 2
backbone: intfloat/e5-small-v2
methods: [bn, kernel-em]
replicates: 1

# Five questions of two types in one run: four aspects of restaurant reviews, and their stars. 206 crowd workers and
# six language models graded 1,437 texts (Abraham et al., CEBaB, 2022; Calderon, Reichart and Dror, ACL 2025).
#
#   whosaid run pipelines/restaurant_aspects.yaml
#
# docs/questions.md has the expected scores.
name: restaurant_aspects
data:
  grades: ../../shared/data/restaurant_aspects/grades.csv
  items: ../../shared/data/restaurant_aspects/items.parquet
  reference: ../../shared/data/restaurant_aspects/gold.csv
questions:
  ambiance: {}
  food: {positive_classes: [negative]}
  noise: {}
  service: {}
  stars: {answer_type: rating, range: [1, 5]}
backbone: intfloat/e5-small-v2
methods: [kernel-em]

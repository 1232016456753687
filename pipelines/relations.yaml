# Tags: which of 18 relations does a sentence express? Five crowd workers ticked each of 1,120 sentences, and a panel
# of others gives the test labels (Dumitrache, Aroyo and Welty, FEVER 2018).
#
#   whosaid run pipelines/relations.yaml
name: relations
data:
  grades: ../../shared/data/relations/grades.csv
  items: ../../shared/data/relations/items.parquet
  reference: ../../shared/data/relations/gold.csv
answer_type: tags
backbone: intfloat/e5-small-v2
methods: [bn, kernel-em]
replicates: 1

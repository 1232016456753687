# Two questions on one fine-tuned backbone, small enough for a CPU: is a mitotic figure atypical, and of which subtype?
# Three pathology experts graded 939 pictures (Bertram et al., AMi-Br, BVM 2025).
#
#   whosaid run pipelines/mitoses.yaml
#
# docs/questions.md has the expected scores.
name: mitoses
data:
  grades: ../../shared/data/mitoses/grades.csv
  items: ../../shared/data/mitoses/items.parquet
  reference: ../../shared/data/mitoses/gold.csv
methods: [bn, kernel-em]
replicates: 1
backbone: {name: resnet18, image_size: 64, mode: finetune}

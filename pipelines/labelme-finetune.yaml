# LabelMe with ResNet-18 trained end to end, small enough for a CPU.
#
#   whosaid run pipelines/labelme-finetune.yaml
#
# docs/results.md has the run time and the expected scores.
name: labelme-finetune
data:
  grades: ../../shared/data/labelme/grades.csv
  items: ../../shared/data/labelme/images-*.parquet
  reference: ../../shared/data/labelme/gold.csv
methods: [dn, wdn]
replicates: 2
backbone: {name: resnet18, image_size: 64, mode: finetune}

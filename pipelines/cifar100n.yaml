# 25 classes of CIFAR-100N (Wei et al., ICLR 2022; pictures by Krizhevsky, 2009): one grade an image, by 432 workers.
#
#   whosaid run pipelines/cifar100n.yaml
name: cifar100n
data:
  grades: ../../shared/data/cifar100n_subset/grades.csv
  images: ../../shared/data/cifar100n_subset/images.parquet
  reference: ../../shared/data/cifar100n_subset/gold.csv
backbone: {name: resnet18, image_size: 64, mode: frozen}

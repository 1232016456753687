# 25 classes of CIFAR-100N (Wei et al., ICLR 2022; pictures by Krizhevsky, 2009): one grade an image, by 432 workers.
#
#   whosaid tune pipelines/cifar100n.yaml
#   whosaid run whosaid-output/best.yaml
#
# docs/results.md has scores of some of these methods, with the search of a plain run.
name: cifar100n
data:
  grades: ../../shared/data/cifar100n_subset/grades.csv
  items: ../../shared/data/cifar100n_subset/images.parquet
  reference: ../../shared/data/cifar100n_subset/gold.csv
backbone: {name: resnet18, image_size: 64, mode: frozen}
privileged: [grader_id, batch_seconds]
methods: [no-pi, zero-imputation, mean-imputation, het-dropout, full-marginalization, miml-fcn, tram, het-tram,
          distillation, distillation-pi, distilled-tram]
replicates: 5
training: {patience: 8}
tune:
  trials: 6
  replicates: 1
  space:
    training.learning_rate: {low: 0.0003, high: 0.003, log: true}
    training.width: [128, 256]
    training.backbone_dropout: [0.2, 0.35, 0.5]
    training.head_dropout: [0.2, 0.5]
    training.shared_l2: {low: 0.001, high: 0.02, log: true}

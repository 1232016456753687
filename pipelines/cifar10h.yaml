# The comparison of Collier et al. on CIFAR-10H: train on its 10,000 graded pictures, test on CIFAR-10's other 50,000.
# Grades by Peterson et al., ICCV 2019 (CC BY-NC-SA 4.0); pictures by Krizhevsky, 2009.
#
#   whosaid datasets cifar10h
#   whosaid run pipelines/cifar10h.yaml
#
# This has not been run on the real archives, so no time or score is known.
name: cifar10h
data:
  grades: ../data/cifar10h/grades.csv
  items: ../data/cifar10h/images.parquet
  reference: ../data/cifar10h/reference.csv
classes: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
privileged: [grader_id, reaction_time, trial_index]  # the last is the grader's experience
methods: [no-pi, zero-imputation, mean-imputation, het-dropout, full-marginalization, miml-fcn, tram, het-tram,
          distillation, distillation-pi, distilled-tram]
replicates: 20
backbone: {name: resnet18, image_size: 64, mode: frozen}

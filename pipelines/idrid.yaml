# Tables 1 and 5 on real retinal photographs (IDRiD: Porwal et al., 2018, CC BY 4.0) with simulated doctors.
# The paper's protocol, with a frozen backbone in place of its network, so that it runs on a CPU.
#
#   whosaid simulate ../shared/data/fundus_idrid/gold.csv --profile paper --output data/idrid
#   whosaid run pipelines/idrid.yaml
#
# docs/results.md has the run time and the expected scores.
name: idrid
data:
  grades: ../data/idrid/grades.csv
  items: ../../shared/data/fundus_idrid/images.parquet
  reference: ../data/idrid/reference.csv
  validation_share: 0.2
classes: [0, 1, 2, 3, 4]
positive_classes: [2, 3, 4]
methods: [bn, bn-binary, bn-welinder, dn, dn-mnih, wdn, iwdn, biwdn]
replicates: 10
normalize: fundus
backbone: {name: dinov2-small, image_size: 224, mode: frozen}
evaluation: {flips: true}

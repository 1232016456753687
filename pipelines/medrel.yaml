# Text with privileged columns: does one medical term treat the other? 2,607 sentences from PubMed, with 40,716 grades
# by 452 crowd workers (Dumitrache, Aroyo and Welty, ACM TiiS 2018).
#
#   whosaid run pipelines/medrel.yaml
name: medrel
data:
  grades: ../../shared/data/medrel/grades.csv
  items: ../../shared/data/medrel/items.parquet
  reference: ../../shared/data/medrel/gold.csv
classes: [no, yes]
positive_classes: [yes]
privileged: [grader_id, seconds, channel]
methods: [tram, kernel-em]
replicates: 1

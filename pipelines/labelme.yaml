# Table 1 on LabelMe: 1,000 scenes with 2,547 grades by 59 crowd workers
# (Rodrigues and Pereira, AAAI 2018; pictures by Oliva and Torralba, IJCV 2001).
#
#   whosaid run pipelines/labelme.yaml
#   whosaid run pipelines/labelme.yaml --set methods=all    # with TRAM and its peers
#
# docs/results.md has the expected scores.
name: labelme
data:
  grades: ../../shared/data/labelme/grades.csv
  items: ../../shared/data/labelme/images-*.parquet
  reference: ../../shared/data/labelme/gold.csv
classes: [coast, forest, highway, insidecity, mountain, opencountry, street, tallbuilding]
positive_classes: [highway, insidecity, street, tallbuilding]  # built against natural scenes
privileged: [grader_id]
replicates: 10
backbone: {name: dinov2-small, image_size: 112, mode: frozen}

# `preset: paper`: Guan et al., "Who Said What", Table 4 and Appendices C to G.
# Table 4's dropout figures are read as keep probabilities; these are one minus them.
classes: [0, 1, 2, 3, 4]     # no, mild, moderate, severe and proliferative retinopathy
positive_classes: [2, 3, 4]  # referable
methods: [bn, bn-binary, bn-welinder, dn, dn-mnih, wdn, iwdn, biwdn]
replicates: 10
backbone: {name: inception-v3, image_size: 587, mode: finetune}
normalize: fundus
heads: {min_images: 1000}
evaluation: {prior_correction: true, flips: true, calibrate: false, learn_from_validation: false}
# The paper gives no figures for these.
augmentation: {brightness: 0.125, saturation: 0.3, hue: 0.05, contrast: 0.3}
training:
  search: false
  batch_size: 8
  head_learning_rate_ratio: 0.1
  learning_rate_decay: 0.99
  # Nor for these.
  epochs: 100
  patience: 10
  polyak_decay: 0.999
averaging: {batch_size: 8, learning_rate_decay: 0.99, bottleneck: 3}
per_method:
  bn-binary:   {learning_rate: 0.0001, backbone_dropout: 0.25, head_dropout: 0.2,  confidence_penalty: 0.0125, shared_l2: 0.01,  head_l1: 0.001,   head_l2: 0.01}
  bn:          {learning_rate: 0.0003, backbone_dropout: 0.05, head_dropout: 0.15, confidence_penalty: 0.025,  shared_l2: 0.01,  head_l1: 0.00004, head_l2: 0.004}
  bn-welinder: {learning_rate: 0.0003, backbone_dropout: 0.05, head_dropout: 0.15, confidence_penalty: 0.015,  shared_l2: 0.01,  head_l1: 0.0001,  head_l2: 0.001}
  dn:          {learning_rate: 0.001,  backbone_dropout: 0.15, head_dropout: 0.1,  confidence_penalty: 0.0175, shared_l2: 0.001, head_l1: 0.001,   head_l2: 0.01}
  dn-mnih:     {learning_rate: 0.0003, backbone_dropout: 0.05, head_dropout: 0.1,  confidence_penalty: 0.02,   shared_l2: 0.004, head_l1: 0.01,    head_l2: 0.04}
  wdn:         {learning_rate: 0.03,   confidence_penalty: 0.0225, head_l1: 0.4,  head_l2: 15}
  iwdn:        {learning_rate: 1.0e-6, confidence_penalty: 0.005,  head_l1: 0.02, head_l2: 0.4}
  biwdn:       {learning_rate: 3.0e-7, confidence_penalty: 0.0125, head_l1: 4,    head_l2: 110}

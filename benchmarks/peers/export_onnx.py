"""A model of timm as an ONNX file, as docs/encoders.md shows: export_onnx.py resnet18.a1_in1k resnet18.onnx"""

import sys

import timm
import torch

model = timm.create_model(sys.argv[1], pretrained=True, num_classes=0).eval()
example = torch.zeros(2, 3, 224, 224)
torch.onnx.export(model, (example,), sys.argv[2], dynamic_shapes=[{0: "batch"}])

"""transformers' softmax and sigmoid DETR families, on a narrow ResNet."""

from functools import partial

import torch
import transformers
from PIL import Image

from lgp_robust.structures import Detections
from lgp_robust.victims import load_victim
from tests.zoo import Case

TRANSFORMER = {
    "d_model": 64,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_attention_heads": 4,
    "decoder_attention_heads": 4,
    "encoder_ffn_dim": 128,
    "decoder_ffn_dim": 128,
    "num_queries": 20,
    "dropout": 0.0,
}


def resnet(*stages):
    return transformers.ResNetConfig(
        embedding_size=16,
        hidden_sizes=[16, 32, 48, 64],
        depths=[1] * 4,
        layer_type="basic",
        out_indices=list(stages),
    )


def build(family, stages, options, folder, classes, resize):
    config = getattr(transformers, f"{family}Config")(
        backbone_config=resnet(*stages), id2label=dict(enumerate(classes)), **TRANSFORMER, **options
    )
    model = getattr(transformers, f"{family}ForObjectDetection")(config)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # As initialised, every query is alike and the boxes ignore the image.
            if parameter.ndim > 1 and not parameter.any():
                parameter.normal_(std=0.02)
            elif "query_position" in name:
                parameter.normal_()
            elif parameter.ndim == 4:
                torch.nn.init.kaiming_normal_(parameter)
    model.save_pretrained(folder)
    family = family.replace("DFine", "RTDetr")
    size = {"height": 160, "width": 160} if family == "RTDetr" else {"shortest_edge": 160, "longest_edge": 256}
    processor = getattr(transformers, f"{family}ImageProcessor")(size=size)
    processor.save_pretrained(folder)
    victim = load_victim(f"hf:{folder}", resize=resize)
    victim.requires_grad_()

    def reference(path):
        image = Image.open(path)
        if family == "RTDetr" and resize == "none":
            image = image.crop((0, 0, image.width + -image.width % 32, image.height + -image.height % 32))
        with torch.no_grad():
            outputs = victim.model(**processor(images=image, return_tensors="pt", do_resize=resize == "model"))
        (found,) = processor.post_process_object_detection(outputs, 0.0, [(image.height, image.width)])
        return Detections(found["boxes"], found["scores"], found["labels"])

    return Case(victim, reference)


MODELS = {
    "hf-detr": partial(build, "Detr", [3], {}),
    "hf-conditional-detr": partial(build, "ConditionalDetr", [3], {}),
    "hf-deformable-detr": partial(build, "DeformableDetr", [2, 3, 4], {}),
    "hf-rt-detr": partial(
        build,
        "RTDetr",
        [2, 3, 4],
        {
            "encoder_hidden_dim": 64,
            "encoder_in_channels": [32, 48, 64],
            "decoder_in_channels": [64] * 3,
            "num_denoising": 0,
            "hidden_expansion": 0.25,
        },
    ),
}

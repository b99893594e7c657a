"""mmdet's and mmrotate's own zoo configs, narrowed until they run in milliseconds."""

import importlib.util
from functools import partial

# Each name's config in the packages' zoos.
CONFIGS = {
    "mmdet-faster-rcnn-r50": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco",
    "mmdet-faster-rcnn-r101": "faster_rcnn/faster-rcnn_r101_fpn_1x_coco",
    "mmdet-faster-rcnn-x101": "faster_rcnn/faster-rcnn_x101-32x4d_fpn_1x_coco",
    "mmdet-cascade-rcnn": "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco",
    "mmdet-sabl": "sabl/sabl-faster-rcnn_r50_fpn_1x_coco",
    "mmdet-detectors": "detectors/detectors_cascade-rcnn_r50_1x_coco",
    "mmdet-sparse-rcnn": "sparse_rcnn/sparse-rcnn_r50_fpn_1x_coco",
    "mmdet-reppoints": "reppoints/reppoints-moment_r50_fpn-gn_head-gn_1x_coco",
    "mmdet-tood": "tood/tood_r50_fpn_1x_coco",
    "mmdet-vfnet": "vfnet/vfnet_r50_fpn_1x_coco",
    "mmdet-atss": "atss/atss_r50_fpn_1x_coco",
    "mmdet-fcos": "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco",
    "mmdet-gfl": "gfl/gfl_r50_fpn_1x_coco",
    "mmdet-rtmdet": "rtmdet/rtmdet_tiny_8xb32-300e_coco",
    "mmdet-yolox": "yolox/yolox_tiny_8xb8-300e_coco",
    "mmdet-detr": "detr/detr_r50_8xb2-150e_coco",
    "mmdet-deformable-detr": "deformable_detr/deformable-detr_r50_16xb2-50e_coco",
    "mmdet-dino": "dino/dino-4scale_r50_8xb2-12e_coco",
    "mmrotate-oriented-rcnn": "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota",
    "mmrotate-gliding-vertex": "gliding_vertex/gliding-vertex-qbox_r50_fpn_1x_dota",
    "mmrotate-roi-transformer": "roi_trans/roi-trans-le90_r50_fpn_1x_dota",
    "mmrotate-redet": "redet/redet-le90_re50_refpn_1x_dota",
    "mmrotate-retinanet": "rotated_retinanet/rotated-retinanet-rbox-le90_r50_fpn_1x_dota",
    "mmrotate-fcos": "rotated_fcos/rotated-fcos-le90_r50_fpn_1x_dota",
    "mmrotate-s2anet": "s2anet/s2anet-le135_r50_fpn_1x_dota",
    "mmrotate-rtmdet": "rotated_rtmdet/rotated_rtmdet_tiny-3x-dota",
}


def build(name, folder, classes, resize):
    # Imported here, as mmdet takes seconds to load and other frameworks' tests do not need it.
    from tests.zoo.openmmlab_support.cases import case

    return case(name.partition("-")[0], CONFIGS[name], folder, classes, resize)


MODELS = {name: partial(build, name) for name in CONFIGS if importlib.util.find_spec(name.partition("-")[0])}

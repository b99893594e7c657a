# Table VI: the ablation, by its row numbers.
# For DOTA, add --model mmrotate:oriented-rcnn-le90_r50_fpn_1x_dota.
model: mmdet:faster-rcnn_r50_fpn_1x_coco
attack:
  - {name: lgp, label: 2-class, limiter: uniform, l2_weight: 0, shape_weight: 0, location_weight: 0}
  - {name: lgp, label: 3-shape, limiter: uniform, l2_weight: 0, location_weight: 0}
  - {name: lgp, label: 4-location, limiter: uniform, l2_weight: 0}
  - {name: lgp, label: 5-l2, limiter: uniform}
  - {name: lgp, label: 6-heat-map, limiter: fixed}
  - {name: lgp, label: 7-adaptor}
  - {name: lgp, label: 8-all-candidates, originals: all, release_iou: 0}
  - {name: lgp, label: 9-detections, originals: detected}
resize: none
unrounded: true
fid: piq

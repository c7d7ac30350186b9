"""Spectral layers, and the networks made of them."""

from data_tools.registry import Registry

_BUILT_IN = {
    "spectral": "spectral.Spectral",
    "cno": "backbones.unets.Cno",
    "dsfno": "backbones.fno_variants.Dsfno",
    "deeponet": "backbones.deeponet.DeepONet",
    "geofno": "backbones.fno_variants.GeoFno",
    "mlp": "backbones.mlp.Mlp",
    "oformer": "backbones.transformers.OFormer",
    "unet": "backbones.unets.UNet",
    "uno": "backbones.fno_variants.Uno",
    "vcnef": "backbones.transformers.VCNeF",
}
BACKBONES = Registry("framework.layers", "backbone.Backbone", "opmix.Backbone", _BUILT_IN, "framework.operators")

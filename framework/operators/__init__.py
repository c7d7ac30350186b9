"""Spectral layers, and the networks made of them."""

from data_tools.registry import BuiltIn, Registry

_BUILT_IN = {
    "spectral": BuiltIn("spectral.Spectral", "spectral.Spectral"),
    "cno": BuiltIn("backbones.cno.Cno"),
    "dsfno": BuiltIn("backbones.dsfno.Dsfno"),
    "deeponet": BuiltIn("backbones.deeponet.DeepONet", "deeponet.DeepONet"),
    "geofno": BuiltIn("backbones.geofno.GeoFno", "geofno.GeoFno"),
    "mlp": BuiltIn("backbones.mlp.Mlp", "mlp.Mlp"),
    "oformer": BuiltIn("backbones.oformer.OFormer", "oformer.OFormer"),
    "unet": BuiltIn("backbones.unet.UNet", "unet.UNet"),
    "uno": BuiltIn("backbones.uno.Uno", "uno.Uno"),
    "vcnef": BuiltIn("backbones.vcnef.VCNeF", "vcnef.VCNeF"),
}
BACKBONES = Registry("framework.operators", "framework.operators.backbone.Backbone", _BUILT_IN)

"""Functions and modules of public libraries, each with the arguments of one call.

A case is a line of Python: what to fuse, then ` | `, then its arguments. `b`, `h` and `w` are the
batch and the image's sizes, `t` a number of tokens and `d` their width.
"""

import importlib
from functools import partial

import torch

MODULES = {
    "K": "kornia",
    "KG": "kornia.geometry",
    "L": "timm.layers",
    "timm_loss": "timm.loss",
    "timm_models": "timm.models",
    "V": "torchvision.ops",
    "VF": "torchvision.transforms.v2.functional",
    "einops": "einops",
    "activations": "transformers.activations",
    "transformers": "transformers",
    **{
        name: f"transformers.models.{name}.modeling_{name}"
        for name in (
            "llama",
            "gemma",
            "t5",
            "gptj",
            "cohere",
            "olmo",
            "bert",
            "swin",
            "phi3",
            "bloom",
            "mixtral",
        )
    },
    "embeddings": "diffusers.models.embeddings",
    "norms": "diffusers.models.normalization",
    "gates": "diffusers.models.activations",
    "resnet": "diffusers.models.resnet",
    "upsampling": "diffusers.models.upsampling",
    "downsampling": "diffusers.models.downsampling",
    "attention": "diffusers.models.attention",
    "nn": "torch.nn",
}

CASES = {
    "kornia": """
        K.color.rgb_to_grayscale | image()
        K.color.rgb_to_hsv | image()
        K.color.hsv_to_rgb | image()
        K.color.rgb_to_hls | image()
        K.color.hls_to_rgb | image()
        K.color.rgb_to_lab | image()
        K.color.lab_to_rgb | image()
        K.color.rgb_to_luv | image()
        K.color.rgb_to_xyz | image()
        K.color.rgb_to_ycbcr | image()
        K.color.ycbcr_to_rgb | image()
        K.color.rgb_to_yuv | image()
        K.color.rgb_to_yuv420 | image()
        K.color.rgb_to_linear_rgb | image()
        K.color.rgb_to_bgr | image()
        K.color.sepia_from_rgb | image()
        K.enhance.adjust_brightness | image(), 0.2
        K.enhance.adjust_contrast | image(), 0.7
        K.enhance.adjust_gamma | image(), 2.2
        K.enhance.adjust_hue | image(), 0.5
        K.enhance.adjust_saturation | image(), 1.5
        K.enhance.adjust_sigmoid | image(),
        K.enhance.adjust_log | image(),
        K.enhance.normalize | image(), unit(3), unit(3)
        K.enhance.normalize_min_max | image(),
        K.enhance.solarize | image(),
        K.enhance.sharpness | image(), 0.5
        K.enhance.invert | image(),
        K.enhance.add_weighted | image(), 0.3, image(), 0.7, 0.1
        K.filters.gaussian_blur2d | image(), (5, 5), (1.5, 1.5)
        K.filters.box_blur | image(), (3, 3)
        K.filters.sobel | image(),
        K.filters.spatial_gradient | image(),
        K.filters.laplacian | image(), 3
        K.filters.unsharp_mask | image(), (3, 3), (1.0, 1.0)
        K.filters.bilateral_blur | image(), (3, 3), 0.5, (1.0, 1.0)
        K.filters.blur_pool2d | image(), 3
        K.filters.guided_blur | image(1), image(), 3, 0.1
        K.filters.median_blur | image(), (3, 3)
        K.filters.filter2d | image(), normal(1, 3, 3)
        K.morphology.dilation | image(), torch.ones(3, 3)
        K.morphology.erosion | image(), torch.ones(3, 3)
        K.feature.harris_response | image(1),
        K.feature.gftt_response | image(1),
        K.feature.hessian_response | image(1),
        K.losses.ssim_loss | image(), image(), 5
        K.losses.psnr_loss | image(), image(), 1.0
        K.losses.total_variation | image(),
        K.losses.charbonnier_loss | image(), image(), "mean"
        K.losses.cauchy_loss | image(), image(), "mean"
        K.losses.welsch_loss | image(), image(), "mean"
        K.losses.geman_mcclure_loss | image(), image(), "mean"
        K.losses.inverse_depth_smoothness_loss | image(1), image()
        K.losses.binary_focal_loss_with_logits | image(), image().detach(), 0.25, 2.0, "mean"
        K.losses.focal_loss | image(), labels(3, b, h, w), 0.5, 2.0, "mean"
        K.losses.dice_loss | image(), labels(3, b, h, w)
        K.losses.js_div_loss_2d | image(), image()
        KG.axis_angle_to_rotation_matrix | normal(h * w, 3),
        KG.quaternion_to_rotation_matrix | normal(h * w, 4),
        KG.rotation_matrix_to_quaternion | normal(h * w, 3, 3),
        KG.quaternion_to_axis_angle | normal(h * w, 4),
        KG.axis_angle_to_quaternion | normal(h * w, 3),
        KG.convert_points_from_homogeneous | normal(b, h * w, 3),
        KG.transform_points | normal(b, 4, 4), normal(b, h * w, 3)
        KG.project_points | unit(h * w, 3), normal(h * w, 3, 3)
        KG.cart2pol | normal(h, w), normal(h, w)
        KG.spatial_soft_argmax2d | image(),
        KG.remap | image(), unit(b, h, w) * w, unit(b, h, w) * h
        KG.resize | image(), (2 * h, w + 3)
        KG.pyrdown | image(),
        KG.depth_to_3d_v2 | unit(b, h, w), unit(b, 3, 3) + torch.eye(3)
        KG.epipolar.sampson_epipolar_distance | normal(b, t, 2), normal(b, t, 2), normal(b, 3, 3)
    """,
    "timm": """
        L.LayerNorm2d(d) | maps(),
        L.RmsNorm(d) | tokens(),
        L.RmsNorm2d(d) | maps(),
        L.SimpleNorm(d) | tokens(),
        L.GroupNormAct(d, 4) | maps(),
        L.BatchNormAct2d(d) | maps(),
        L.EvoNorm2dS0(d, 4) | maps(),
        L.EvoNorm2dB0(d) | maps(),
        L.FilterResponseNormTlu2d(d) | maps(),
        L.grn.GlobalResponseNorm(d, channels_last=False) | maps(),
        L.SEModule(d) | maps(),
        L.EcaModule(d) | maps(),
        L.cbam.CbamModule(d) | maps(),
        L.GlobalContext(d) | maps(),
        L.BlurPool2d(d) | maps(),
        L.SpaceToDepth() | maps(),
        L.DepthToSpace(2) | maps(),
        L.AvgPool2dSame(3, 2) | maps(),
        L.pool2d_same.MaxPool2dSame(3, 2) | maps(),
        L.SelectAdaptivePool2d(pool_type="catavgmax") | maps(),
        L.StdConv2d(d, 8, 3) | maps(),
        L.Mlp(d, 2 * d) | tokens(),
        L.GluMlp(d, 2 * d) | tokens(),
        L.SwiGLU(d, 2 * d) | tokens(),
        L.PatchEmbed(None, 2, 3, d) | image(),
        L.LayerScale(d) | tokens(),
        L.hard_mish | tokens(),
        L.activations.quick_gelu | tokens(),
        L.activations_me.SwishMe() | tokens(),
        L.activations_me.MishMe() | tokens(),
        L.activations_me.HardSwishMe() | tokens(),
        L.apply_rot_embed_cat | tokens(), normal(t, 2 * d)
        timm_models.vision_transformer.Block(d, 4) | tokens(),
        timm_models.convnext.ConvNeXtBlock(d) | maps(),
        timm_models.swin_transformer.WindowAttention(d, 4, window_size=3) | normal(b, 9, d),
        timm_loss.LabelSmoothingCrossEntropy() | normal(t, d), labels(d, t)
        timm_loss.SoftTargetCrossEntropy() | normal(t, d), unit(t, d)
        timm_loss.AsymmetricLossMultiLabel() | normal(t, d), unit(t, d).detach()
        timm_loss.BinaryCrossEntropy() | normal(t, d), labels(d, t)
    """,
    "transformers": """
        llama.LlamaRMSNorm(d) | tokens(),
        llama.apply_rotary_pos_emb | heads(), heads(), normal(b, t, 64), normal(b, t, 64)
        llama.repeat_kv | heads(), 3
        llama.LlamaMLP(config("Llama", d)) | tokens(),
        llama.LlamaRotaryEmbedding(config("Llama", d)) | tokens(), labels(99, b, t)
        llama.eager_attention_forward | attending(), heads(), heads(), heads(), normal(t, t), 0.1
        gemma.GemmaRMSNorm(d) | tokens(),
        t5.T5LayerNorm(d) | tokens(),
        t5.T5Attention._relative_position_bucket | labels(99, t, t) - 50,
        gptj.apply_rotary_pos_emb | normal(b, t, 4, d), normal(b, t, d // 2), normal(b, t, d // 2)
        cohere.CohereLayerNorm(d) | tokens(),
        cohere.apply_rotary_pos_emb | heads(), heads(), normal(b, t, 64), normal(b, t, 64)
        olmo.OlmoLayerNorm(d) | tokens(),
        phi3.Phi3MLP(config("Phi3", d)) | tokens(),
        bert.BertEmbeddings(config("Bert", d)).eval() | labels(99, b, t),
        bert.BertSelfOutput(config("Bert", d)).eval() | tokens(), tokens()
        bert.BertLayer(config("Bert", d)).eval() | tokens(),
        swin.window_partition | normal(b, h, w, d), 2
        bloom.BloomGelu() | tokens(),
        bloom.build_alibi_tensor | labels(2, b, t), 6, torch.float32
        mixtral.load_balancing_loss_func | (normal(t, 8), normal(t, 8)), 8
        activations.NewGELUActivation() | tokens(),
        activations.FastGELUActivation() | tokens(),
        activations.QuickGELUActivation() | tokens(),
        activations.ClippedGELUActivation(-1, 1) | tokens(),
        activations.LaplaceActivation() | tokens(),
        activations.ReLUSquaredActivation() | tokens(),
        transformers.loss.loss_utils.ForCausalLMLoss | tokens(), labels(d, b, t), d
    """,
    "diffusers": """
        embeddings.get_timestep_embedding | unit(t), d
        embeddings.apply_rotary_emb | heads(), (normal(t, 64), normal(t, 64))
        embeddings.GaussianFourierProjection(d) | unit(t),
        embeddings.TimestepEmbedding(d, d) | normal(t, d),
        norms.RMSNorm(d, 1e-6) | tokens(),
        norms.FP32LayerNorm(d) | tokens(),
        norms.GlobalResponseNorm(d) | normal(b, h, w, d),
        norms.LpNorm() | tokens(),
        norms.AdaGroupNorm(8, d, 4) | maps(), normal(b, 8)
        norms.AdaLayerNormContinuous(d, 8) | tokens(), normal(b, 8)
        norms.AdaLayerNormZeroSingle(d) | tokens(), normal(b, d)
        gates.GEGLU(d, d) | tokens(),
        gates.SwiGLU(d, d) | tokens(),
        gates.ApproximateGELU(d, d) | tokens(),
        upsampling.Upsample2D(d) | maps(),
        upsampling.upsample_2d | image(), torch.tensor([1.0, 3, 3, 1]).tolist()
        downsampling.downsample_2d | image(),
        downsampling.KDownsample2D() | image(),
        resnet.ResnetBlock2D(in_channels=d, temb_channels=8, groups=4) | maps(), normal(b, 8)
        attention.BasicTransformerBlock(d, 2, 8) | tokens(),
    """,
    "torchvision": """
        V.sigmoid_focal_loss | tokens(), unit(b, t, d).detach()
        V.box_iou | boxes(t), boxes(d)
        V.generalized_box_iou | boxes(t), boxes(d)
        V.distance_box_iou | boxes(t), boxes(d)
        V.complete_box_iou | boxes(t), boxes(d)
        V.generalized_box_iou_loss | boxes(t), boxes(t)
        V.complete_box_iou_loss | boxes(t), boxes(t)
        V.box_convert | boxes(t), "xyxy", "cxcywh"
        V.clip_boxes_to_image | boxes(t), (1, 1)
        V.FrozenBatchNorm2d(d) | maps(),
        V.SqueezeExcitation(d, 4) | maps(),
        VF.resize | image(), [h // 2, w + 3]
        VF.normalize | image(), [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
        VF.rgb_to_grayscale | image(),
        VF.adjust_contrast | image(), 0.7
        VF.adjust_saturation | image(), 1.5
        VF.adjust_hue | image().detach(), 0.2
        VF.adjust_sharpness | image().detach(), 1.5
        VF.adjust_brightness | labels(255, b, 3, h, w).byte(), 1.3
        VF.posterize | labels(255, b, 3, h, w).byte(), 3
        VF.gaussian_blur | image(), [3, 3]
        VF.rotate | image(), 20.0, VF.InterpolationMode.BILINEAR
        VF.center_crop | image(), [4, 4]
    """,
    "einops": """
        einops.rearrange | maps(), "b c h w -> b (h w) c"
        partial(einops.rearrange, p=2, q=2) | maps(), "b c (h p) (w q) -> b (h w) (p q c)"
        partial(einops.reduce, p=2, q=2) | maps(), "b c (h p) (w q) -> b c h w", "max"
        partial(einops.repeat, r=3) | tokens(), "b t d -> b (t r) d"
        einops.einsum | tokens(), tokens(), "b i d, b j d -> b i j"
    """,
    "torch.nn": """
        nn.MultiheadAttention(d, 4, batch_first=True) | tokens(), tokens(), tokens()
        nn.TransformerEncoderLayer(d, 4, 2 * d, 0.0, batch_first=True) | tokens(),
        nn.GRUCell(d, d) | normal(t, d), normal(t, d)
        nn.LSTMCell(d, d) | normal(t, d), (normal(t, d), normal(t, d))
        nn.LocalResponseNorm(3) | maps(),
        nn.InstanceNorm2d(d, affine=True, track_running_stats=True) | maps(),
        nn.LPPool2d(2, 2) | maps(),
        nn.MultiLabelSoftMarginLoss() | normal(t, d), unit(t, d).detach()
        nn.ChannelShuffle(4) | maps(),
        nn.Fold((6, 8), 2, stride=2) | normal(b, 8, 12),
    """,
}


class _Names(dict):
    def __missing__(self, name: str) -> object:
        if name not in MODULES:
            raise KeyError(name)
        return importlib.import_module(MODULES[name])


def lines_of(library: str) -> list[str]:
    return [line.strip() for line in CASES[library].strip().splitlines()]


def make(line: str, b: int = 2, h: int = 12, w: int = 20, t: int = 11, d: int = 16) -> tuple:
    """The function or module, and its arguments. The same line always gives the same numbers."""
    normal = lambda *shape: torch.randn(shape, requires_grad=True)
    unit = lambda *shape: (0.05 + 0.9 * torch.rand(shape)).requires_grad_()

    def config(model: str, width: int) -> object:
        sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_attention_heads": 2}
        made = getattr(names["transformers"], f"{model}Config")(
            vocab_size=99, pad_token_id=0, eos_token_id=1, **sizes
        )
        made._attn_implementation = "eager"
        return made

    def attending() -> torch.nn.Module:
        module = torch.nn.Module()
        module.num_key_value_groups = 1
        return module

    names = _Names(
        torch=torch, partial=partial, b=b, h=h, w=w, t=t, d=d, normal=normal, unit=unit,
        config=config, attending=attending,
        image=lambda channels=3: unit(b, channels, h, w),
        maps=lambda: normal(b, d, h, w),
        tokens=lambda: normal(b, t, d),
        heads=lambda: normal(b, 8, t, 64),
        labels=lambda count, *shape: torch.randint(count, shape),
        boxes=lambda n: (torch.rand(n, 2, 2) + 0.1).cumsum(1).flatten(1).requires_grad_(),
    )  # fmt: skip
    torch.manual_seed(0)
    target, arguments = (eval(text, {}, names) for text in line.split(" | "))
    for parameter in target.parameters() if isinstance(target, torch.nn.Module) else ():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return target, arguments if isinstance(arguments, tuple) else (arguments,)

# The encoders of Ehab et al., "Do Vision Encoders Exhibit Human-like Color Thresholds?" (arXiv 2607.16540).
# published_miou is theirs and comes from a different protocol: see docs/experiments/audit.md.
# architecture and training_data are model-labelled.
roster:
  "timm:aimv2_1b_patch14_224.apple_pt":
    {paradigm: language-supervised, architecture: ViT, training_data: DFN-2B+COYO+HQITP, published_miou: 0.2235}
  "timm:senet154.gluon_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.2025}
  "timm:eva02_base_patch14_224.mim_in22k":
    {paradigm: self-supervised, architecture: ViT, training_data: IN-22k, published_miou: 0.1996}
  "timm:mixnet_l.ft_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1992}
  "timm:nest_base_jx.goog_in1k":
    {paradigm: supervised, architecture: ViT, training_data: IN-1k, published_miou: 0.1988}
  "timm:haloregnetz_b.ra3_in1k":
    {paradigm: supervised, architecture: hybrid, training_data: IN-1k, published_miou: 0.1979}
  "timm:gmixer_24_224.ra3_in1k":
    {paradigm: supervised, architecture: MLP, training_data: IN-1k, published_miou: 0.1978}
  "timm:flexivit_base.1000ep_in21k":
    {paradigm: supervised, architecture: ViT, training_data: IN-21k, published_miou: 0.1974}
  "timm:efficientformerv2_l.snap_dist_in1k":
    {paradigm: supervised, architecture: hybrid, training_data: IN-1k, published_miou: 0.196}
  "timm:sequencer2d_l.in1k":
    {paradigm: supervised, architecture: LSTM, training_data: IN-1k, published_miou: 0.1934}
  "timm:vit_base_mci_224.apple_mclip":
    {paradigm: language-supervised, architecture: hybrid, training_data: DataCompDR, published_miou: 0.1918}
  "timm:resmlp_12_224.fb_dino":
    {paradigm: self-supervised, architecture: MLP, training_data: IN-1k, published_miou: 0.1916}
  "timm:swinv2_base_window12_192.ms_in22k":
    {paradigm: supervised, architecture: ViT, training_data: IN-22k, published_miou: 0.1888}
  "timm:convnextv2_atto.fcmae":
    {paradigm: self-supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1883}
  # The paper's label; it was trained with mask supervision.
  "timm:sam2_hiera_base_plus.fb_r896":
    {paradigm: self-supervised, architecture: ViT, training_data: SA-1B+SA-V, published_miou: 0.1875}
  "timm:mobilevit_s.cvnets_in1k":
    {paradigm: supervised, architecture: hybrid, training_data: IN-1k, published_miou: 0.1829}
  "timm:nextvit_base.bd_in1k":
    {paradigm: supervised, architecture: hybrid, training_data: IN-1k, published_miou: 0.1789}
  "timm:vgg11.tv_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1775}
  "timm:coatnet_0_rw_224.sw_in1k":
    {paradigm: supervised, architecture: hybrid, training_data: IN-1k, published_miou: 0.1735}
  "timm:resnest101e.in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.173}
  "timm:res2net101_26w_4s.in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1714}
  "timm:focalnet_base_lrf.ms_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1689}
  "timm:mobilenet_edgetpu_v2_m.ra4_e3600_r224_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1672}
  "timm:tiny_vit_11m_224.dist_in22k":
    {paradigm: supervised, architecture: hybrid, training_data: IN-22k, published_miou: 0.1654}
  "timm:beitv2_base_patch16_224.in1k_ft_in1k":
    {paradigm: supervised, architecture: ViT, training_data: IN-1k, published_miou: 0.1646}
  "timm:efficientvit_b0.r224_in1k":
    {paradigm: supervised, architecture: hybrid, training_data: IN-1k, published_miou: 0.1638}
  "timm:efficientnet_b0.ra4_e3600_r224_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1609}
  "timm:wide_resnet101_2.tv2_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.16}
  "timm:mambaout_base.in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1574}
  # The paper gives no tag; this is the only one.
  "timm:vit_base_patch14_dinov2.lvd142m":
    {paradigm: self-supervised, architecture: ViT, training_data: LVD-142M, published_miou: 0.1566}
  "timm:pit_b_224.in1k":
    {paradigm: supervised, architecture: ViT, training_data: IN-1k, published_miou: 0.1543}
  "timm:densenet121.ra_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1543}
  "timm:ghostnetv2_100.in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1538}
  "timm:hiera_base_224.mae":
    {paradigm: self-supervised, architecture: ViT, training_data: IN-1k, published_miou: 0.1536}
  # The paper gives no tag; this one is assumed.
  "timm:vgg16.tv_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1514}
  "timm:resnet101.a1_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.151}
  "timm:nfnet_l0.ra2_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.151}
  "timm:seresnext101_32x4d.gluon_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1509}
  "timm:twins_pcpvt_base.in1k":
    {paradigm: supervised, architecture: ViT, training_data: IN-1k, published_miou: 0.1429}
  "timm:beit_base_patch16_224.in22k_ft_in22k":
    {paradigm: supervised, architecture: ViT, training_data: IN-22k, published_miou: 0.1425}
  "timm:dpn107.mx_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.1421}
  "timm:crossvit_15_240.in1k":
    {paradigm: supervised, architecture: ViT, training_data: IN-1k, published_miou: 0.142}
  # The paper does not say which activation; QuickGELU is the one it was trained with.
  "open_clip:ViT-B-32-quickgelu/openai":
    {paradigm: language-supervised, architecture: ViT, training_data: WIT-400M, published_miou: 0.1415}
  "timm:mobilevitv2_050.cvnets_in1k":
    {paradigm: supervised, architecture: hybrid, training_data: IN-1k, published_miou: 0.1408}
  "timm:cait_m36_384.fb_dist_in1k":
    {paradigm: supervised, architecture: ViT, training_data: IN-1k, published_miou: 0.1392}
  # A VAE takes any size, and the paper states none.
  "diffusers:stabilityai/stable-diffusion-xl-base-1.0":
    {paradigm: unsupervised, architecture: VAE, training_data: undisclosed, published_miou: 0.1389, input_size: 224}
  "timm:maxvit_base_tf_224.in1k":
    {paradigm: supervised, architecture: hybrid, training_data: IN-1k, published_miou: 0.1338}
  "timm:xcit_large_24_p16_224.fb_dist_in1k":
    {paradigm: supervised, architecture: ViT, training_data: IN-1k, published_miou: 0.1333}
  "timm:deit3_base_patch16_224.fb_in1k":
    {paradigm: supervised, architecture: ViT, training_data: IN-1k, published_miou: 0.127}
  "timm:repvit_m0_9.dist_300e_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k, published_miou: 0.124}
  # Self-supervised in the paper's text, language-supervised on its page.
  "open_clip:PE-Core-L-14-336/meta":
    {paradigm: language-supervised, architecture: ViT, training_data: MetaCLIP-5.4B, published_miou: 0.1108}
  "timm:vitamin_base_224.datacomp1b_clip":
    {paradigm: language-supervised, architecture: hybrid, training_data: DataComp-1B, published_miou: 0.0875}
  # The last three are implied by the paper's text but not ranked.
  "diffusers:stabilityai/stable-diffusion-3-medium-diffusers":
    {paradigm: unsupervised, architecture: VAE, training_data: undisclosed, input_size: 224, gated: true}
  "open_clip:ViT-B-32/laion2b_s34b_b79k":
    {paradigm: language-supervised, architecture: ViT, training_data: LAION-2B}
  "timm:convnext_tiny.in12k":
    {paradigm: supervised, architecture: CNN, training_data: IN-12k}

# Not in the roster, but labelled in cubes and reports. All model-labelled.
others:
  "timm:resnet18.a1_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k}
  "timm:resnet50.a1_in1k":
    {paradigm: supervised, architecture: CNN, training_data: IN-1k}
  "hf:facebook/dinov2-small":
    {paradigm: self-supervised, architecture: ViT, training_data: LVD-142M}
  "hf:google/vit-base-patch16-224":
    {paradigm: supervised, architecture: ViT, training_data: IN-21k+IN-1k}
  "hf:google/siglip-base-patch16-224":
    {paradigm: language-supervised, architecture: ViT, training_data: WebLI}

-- The manifest for from_pack.c.
gemm { weights = "mxfp4", n = 256, k = 512, max_m = 64 }
bmm { weights = "mxfp4", groups = 4, n = 64, k = 128, max_m = 64 }
moe { weights = "mxfp4", groups = 4, top_k = 2, n = 64, k = 128, max_m = 64 }

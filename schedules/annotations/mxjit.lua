---@meta
-- What schedules, experiments and manifests can use, for the Lua language server.
-- docs/schedules.md and docs/packs.md have more.

---@alias mxjit.Float "bf16" | "f16" | "f32"
---@alias mxjit.Format "mxfp4" | "nvfp4" | "mxfp6_e2m3" | "mxfp6_e3m2" | "mxfp8_e4m3" | "mxfp8_e5m2"
---@alias mxjit.Activation string "none", a name such as "silu", or an expression in gate and up
---@alias mxjit.Block 16 | 32 | 64 | 128
---@alias mxjit.ScaleRule "even" | "floor" | "ceil" | "rceil" | "even175"

---Everything that a schedule chooses about one kernel.
---@class (exact) mxjit.Config
---@field loop "direct" | "specialized" | "pipelined" | "interleaved" | "streamed" | "tensor"
---@field tile_m integer Rows of x in a tile.
---@field tile_n integer Rows of the weights in a tile.
---@field tile_k? integer The k in one stage. Default: 64.
---@field warps integer Warps that multiply.
---@field stages integer Steps along K that shared memory holds.
---@field min_tile_m? integer The least height to which a tile's products shrink. Default: 0, none.
---@field m_step? integer The step between those heights. Default: 16.
---@field store? "direct" | "staged" Whether y goes through shared memory. Default: "direct".
---@field sort? 0 | 1 Whether a MoE layer sorts its pairs by expert. Default: 1.
---@field lookahead? integer The most stages of weights on their way at once; 0 is all. Default: 0.
---@field swizzle? 32 | 64 | 128 Bytes of x's rows in shared memory. Default: 128.
---@field loader? "auto" | "tma" | "threads" What copies x. Default: "auto".
---@field split_k? integer A tile of the last wave is cut about so many ways at most. Default: 1.
---@field split_gain? integer The k that cutting must spare a block. Default: 0.
---@field cluster_k? 1 | 2 | 4 Blocks that divide each tile's K, as a cluster. Default: 1.
---@field cluster_n? 1 | 2 Blocks with neighbouring tiles that share their loads of x. Default: 1.
---@field group_m? integer Tiles go down so many tiles of x, and then across. Default: 8.
---@field blocks? integer Persistent blocks on a compute unit; 0 is one for each tile. Default: 1.
---@field occupancy? integer Blocks that must fit on a compute unit at once. Default: 1.

---One product, for one bucket of M.
---@class (exact) mxjit.Problem
---@field op "gemm" | "bmm" | "grouped" | "masked" | "moe"
---@field weights mxjit.Format
---@field weight_bits integer
---@field operand_bits integer 8 on the FP8 path, and otherwise 16.
---@field decoder_bytes integer Shared memory that the decoder takes from the stages.
---@field block integer
---@field x mxjit.Float | mxjit.Format | "e4m3"
---@field y mxjit.Float
---@field m integer The bucket's upper end.
---@field min_m integer Its lower end.
---@field n integer Rows of one weight matrix, the gate's included.
---@field k integer
---@field groups integer Weight matrices.
---@field top_k integer Experts for each token of a MoE layer, and otherwise 0.
---@field segments integer Into which each launch cuts K, or 0 if it is whole.
---@field rows integer Rows of x at `m`, over all groups.
---@field activation mxjit.Activation
---@field padded boolean
---@field unaligned boolean
---@field batch_invariant boolean

---@class (exact) mxjit.Device
---@field name string
---@field target string
---@field compute_units integer
---@field shared_bytes integer For one block.
---@field has_warpgroup_mma boolean Whether the specialized loop runs.
---@field has_async_copies boolean Whether a thread can copy to shared memory past its registers.
---@field has_warp_copies boolean Whether only a whole warp can.
---@field has_copy_engine boolean TMA.
---@field has_tensor_memory boolean tcgen05.
---@field multiplies_codes boolean Whether a block-scaled instruction takes this problem.
---@field tile_m_step integer tile_m is a multiple of this.
---@field tile_n_step integer
---@field tile_k_step integer

---@class (exact) mxjit.Resources
---@field threads integer
---@field shared_bytes integer
---@field registers integer The most that a thread which multiplies may use.

---What a schedule file returns. It gives a configuration, a ranked list, or nil for the default.
---@alias mxjit.Schedule fun(p: mxjit.Problem, d: mxjit.Device): mxjit.Config | mxjit.Config[] | nil

---In schedules.
mxjit = {}

---@return mxjit.Config config What the built-in schedule chooses.
function mxjit.default() end

---@param config mxjit.Config
---@return mxjit.Resources? resources Or nil, if the configuration is illegal.
---@return string? reason
function mxjit.check(config) end

---A problem, as manifests and experiments state it: the fields of mxjit_problem, and its flags.
---@class mxjit.Statement
---@field weights mxjit.Format
---@field n integer
---@field k integer
---@field block? mxjit.Block
---@field x? mxjit.Float | mxjit.Format | "e4m3"
---@field y? mxjit.Float
---@field bias? mxjit.Float
---@field global_scale? "none" | "tensor" | "column" | "half"
---@field acts? mxjit.Format
---@field acts_block? mxjit.Block
---@field scale_rule? mxjit.ScaleRule
---@field groups? integer
---@field top_k? integer
---@field segments? integer
---@field activation? mxjit.Activation
---@field gate? "first" | "second" | "interleaved" | "none"
---@field swiglu_limit? number
---@field unaligned? boolean
---@field batch_invariant? boolean
---@field fp8? boolean
---@field accumulate? boolean
---@field y_scale? boolean
---@field unpack? boolean
---@field padded? boolean
---@field weight_on_input? boolean
---@field min_m? integer In manifests only.
---@field max_m? integer In manifests only.
---@field schedule? string In manifests only: Lua source.

---@type fun(problem: mxjit.Statement): mxjit.Statement
gemm = nil
bmm, grouped, masked, moe = gemm, gemm, gemm, gemm

---In manifests: `quantize` turns x into `acts`, and `dequantize` turns x into y.
---@class mxjit.Cast
---@field x? mxjit.Float | mxjit.Format
---@field y? mxjit.Float
---@field acts? mxjit.Format
---@field acts_block? mxjit.Block
---@field scale_rule? mxjit.ScaleRule
---@field rounding? "even" | "away" | "zero" | "stochastic"
---@field unaligned? boolean
---@field columnwise? boolean
---@field hadamard? boolean
---@field plain_zeros? boolean
---@field as_acts? boolean
---@field gather? boolean
---@field activation? mxjit.Activation
---@field gate? "first" | "second" | "interleaved" | "none"
---@field swiglu_limit? number
---@field backward? boolean

---@type fun(problem: mxjit.Cast)
quantize = nil
dequantize = quantize

---Any further field is a label, and goes into the trial's row.
---@class mxjit.Trial
---@field problem mxjit.Statement
---@field m integer
---@field config? mxjit.Config Default: the built-in schedule's.
---@field w2_config? mxjit.Config Of a MoE layer's second product.

---It also has the fields of its trial, its problem and its configuration.
---@class mxjit.Row
---@field problem string
---@field status "illegal" | "failed" | "wrong" | "compiled" | "checked" | "timed"
---@field reason? string
---@field threads? integer
---@field shared_bytes? integer
---@field registers? integer
---@field spill_bytes? integer
---@field flops_per_byte number
---@field us? number
---@field tflops? number
---@field gb_per_s? number
---@field [string] any

---What an experiment file returns.
---@class (exact) mxjit.Report
---@field title string
---@field about? string
---@field rows mxjit.Row[]
---@field columns string[]
---@field heat_map? { x: string, y: string, value: string, higher_is_better: boolean? }
---@field roofline? { series: string?, tflops: number?, gb_per_s: number? }

---@class (exact) mxjit.Bench: mxjit.Device
---@field can_time boolean

---In experiments.
experiment = {}

---@type mxjit.Bench
experiment.device = nil

---The value of `--set name=...`, as a number if the default is one.
---@generic T
---@param name string
---@param default T
---@return T
function experiment.option(name, default) end

---The built-in schedule's legal configurations, the best first.
---@param problem mxjit.Statement
---@param m integer
---@return mxjit.Config[] configs
---@return mxjit.Config[]? w2_configs
function experiment.rank(problem, m) end

---@param trial mxjit.Trial
---@return mxjit.Resources? resources Or nil, if the trial is illegal.
---@return string? reason
function experiment.check(trial) end

---Compiles the trials on every core, and checks and times them as far as the device can.
---@param trials mxjit.Trial[]
---@return mxjit.Row[]
function experiment.run(trials) end

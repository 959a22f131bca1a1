package device

// A StateShape describes the layers of linear attention (Gated DeltaNet). Value head h reads key head h / (ValueHeads /
// KeyHeads).
type StateShape struct {
	Layers               int
	KeyHeads, ValueHeads int
	KeyDim, ValueDim     int
	Taps                 int // of the convolution
}

// Channels returns the width of the convolution: all queries, then all keys, then all values.
func (s StateShape) Channels() int { return 2*s.KeyHeads*s.KeyDim + s.ValueHeads*s.ValueDim }

// Inputs returns the width of DeltaRule's input: the channels, z for each value, and then b and a for each value head.
func (s StateShape) Inputs() int { return s.Channels() + s.ValueHeads*(s.ValueDim+2) }

// HistoryFloats returns the size of a layer's last inputs to the convolution: [Taps-1][Channels], the newest first.
func (s StateShape) HistoryFloats() int { return padState((s.Taps - 1) * s.Channels()) }

// HeadFloats returns the size of a value head's matrix.
func (s StateShape) HeadFloats() int { return s.KeyDim * padState(s.ValueDim) }

// LayerFloats returns the size of a layer's share of a state: its history, and then its heads.
func (s StateShape) LayerFloats() int { return s.HistoryFloats() + s.ValueHeads*s.HeadFloats() }

// Bytes returns the memory that NewCache takes for a state.
func (s StateShape) Bytes() int64 { return 4 * int64(s.Layers) * int64(s.LayerFloats()) }

func padState(n int) int { return (n + 31) / 32 * 32 }

// None stands for no row, or no state.
const None = -1

// A Run is adjacent rows that follow one another in a sequence. Under linear attention, a batch's runs cover its rows.
// A run that has a parent comes after it, with only runs that have parents between them.
type Run struct {
	First, Rows int32
	Parent      int32 // the row before its first, which ends another run; or None if that is not in the batch
	From        int32 // the state that it starts from, or None at position 0
	To          int32 // where the state after its first Kept rows goes, or None. It may be From
	Kept        int32
}

// DeltaWeights are the parameters of DeltaRule.
type DeltaWeights struct {
	Conv         Vector // [Channels][Taps]
	ALog, DtBias Vector // for each value head
}

// Recurrence is the operations of linear attention.
type Recurrence interface {
	// DeltaRule takes rows of [StateShape.Inputs], and writes each value head's output. It convolves the channels,
	// applies SiLU, scales queries and keys to unit length, and takes the batch's runs token by token:
	//
	//	beta = sigmoid(b)    decay = exp(-exp(ALog) softplus(a + DtBias))
	//	S = decay S + beta k (v - decay S^T k)^T    output = S^T q / sqrt(KeyDim)
	DeltaRule(dst, src Buffer, w DeltaWeights, c Cache, layer int)
	// DeltaRuleBackward follows the conventions of [Training], but leaves the columns of z. It needs a cache of one
	// layer, and a batch whose sequences start at position 0, and whose runs each keep all their rows and have a state
	// of their own if they have children. Rounding errors add up along a run, so runs should be short.
	DeltaRuleBackward(x, d Buffer, w DeltaWeights, c Cache)
}

// Trees returns the index of each run that has no parent, and then the number of runs.
func (b *Batch) Trees(into []int32) []int32 {
	into = into[:0]
	for i, run := range b.Runs {
		if run.Parent == None {
			into = append(into, int32(i))
		}
	}
	return append(into, int32(len(b.Runs)))
}

// A Link leads from a row to the input before it: another row's, or else the history of a state.
type Link struct{ Row, State int32 }

// Links returns each row's link.
func (b *Batch) Links(into []Link) []Link {
	into = into[:0]
	for _, run := range b.Runs {
		into = append(into, Link{run.Parent, run.From})
		for r := run.First; r < run.First+run.Rows-1; r++ {
			into = append(into, Link{r, None})
		}
	}
	return into
}

// A Reader is a row whose convolution takes an earlier row's input, or its own, at a tap.
type Reader struct{ Row, Tap int32 }

// Readers returns the readers of every row. Those of row r are all[starts[r]:starts[r+1]].
func Readers(links []Link, taps int) (starts []int32, all []Reader) {
	each := func(use func(row int32, by Reader)) {
		for r := range int32(len(links)) {
			for row, tap := r, int32(taps-1); row != None && tap >= 0; row, tap = links[row].Row, tap-1 {
				use(row, Reader{r, tap})
			}
		}
	}
	starts = make([]int32, len(links)+2)
	each(func(row int32, _ Reader) { starts[row+2]++ })
	for r := 1; r < len(starts); r++ {
		starts[r] += starts[r-1]
	}
	all = make([]Reader, starts[len(starts)-1])
	each(func(row int32, by Reader) {
		all[starts[row+1]] = by
		starts[row+1]++
	})
	return starts[:len(links)+1], all
}

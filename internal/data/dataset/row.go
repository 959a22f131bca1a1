package dataset

// A Row is a generated task in verl's layout, for [WriteParquet].
type Row struct {
	DataSource  string    `json:"data_source"`
	Prompt      []message `json:"prompt"`
	Ability     string    `json:"ability"`
	RewardModel struct {
		Style       string `json:"style"`
		GroundTruth any    `json:"ground_truth"`
	} `json:"reward_model"`
	ExtraInfo RowInfo `json:"extra_info"`
}

// RowInfo is what a row says beside its task.
type RowInfo struct {
	Split    string `json:"split"`
	Index    int    `json:"index"`
	Solution string `json:"solution"`
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Truth returns what the row says about its reward.
func (r Row) Truth() Truth {
	truth, _ := marshal(r.RewardModel.GroundTruth) // it is about to be written as JSON
	return Truth{DataSource: r.DataSource, GroundTruth: truth}
}

// MathRow returns a row with one user message, which a rule scores against truth.
func MathRow(source, prompt string, truth any, info RowInfo) Row {
	r := Row{DataSource: source, Prompt: []message{{"user", prompt}}, Ability: "math", ExtraInfo: info}
	r.RewardModel.Style, r.RewardModel.GroundTruth = "rule", truth
	return r
}

package reward

import (
	"io"
	"slices"
	"time"

	"treepo/internal/options/dotted"
)

// Options choose and tune the rewards. Start from [DefaultOptions]. The tags define the config's keys.
type Options struct {
	Mix         []string `key:"rewards.mix" help:"rules such as \"my/data = math + 0.2*format\", each of which gives a data source a weighted sum of rewards; * in the source matches any text"`
	Timeout     float64  `key:"rewards.timeout" default:"30" in:"(0,86400]" help:"seconds that a custom reward function, a JSON Schema check or a web service may take for one response"`
	Retries     int      `key:"rewards.retries" default:"3" in:"[0,20]" help:"retries of a reward that raises an error"`
	RetryDelay  float64  `key:"rewards.retry_delay" default:"1" in:"[0,3600]" help:"seconds before the first retry; each later wait is twice as long"`
	Workers     int      `key:"rewards.workers" default:"0" in:"[0,4096]" help:"most Python reward processes, and most generated programs that run at once; 0 takes one for each CPU, up to 32"`
	Concurrency int      `key:"rewards.concurrency" default:"64" in:"[1,65536]" help:"most responses that are scored at once"`
	HTTPURL     string   `key:"rewards.http.url" help:"the URL of a web service that scores every response"`

	Math       MathOptions       `key:"rewards.math"`
	GSM8K      Pay               `key:"rewards.gsm8k"`
	Arithmetic Pay               `key:"rewards.arithmetic"`
	Countdown  CountdownOptions  `key:"rewards.countdown"`
	Code       CodeOptions       `key:"rewards.code"`
	Format     FormatOptions     `key:"rewards.format"`
	Safety     SafetyOptions     `key:"rewards.safety"`
	Steps      StepsOptions      `key:"rewards.steps"`
	Writing    WritingOptions    `key:"rewards.writing"`
	Facts      FactsOptions      `key:"rewards.facts"`
	Logic      Pay               `key:"rewards.logic"`
	Compliance ComplianceOptions `key:"rewards.compliance"`

	Sandbox SandboxOptions `key:"reward_model.sandbox_fusion"`
	Custom  CustomOptions  `key:"custom_reward_function"`

	// Own holds the caller's rewards by name. Each scores the data source of that name, and may be a part of a mix.
	Own map[string]Reward
	// Log gets notices, and what a Python function prints, from several goroutines. Nil is silent.
	Log io.Writer
}

// Pay is the two scores of a reward that judges a response right or wrong.
type Pay struct {
	Right float64 `key:"right" default:"1" help:"the score of a right response"`
	Wrong float64 `key:"wrong" default:"0" help:"the score of a wrong response"`
}

// DefaultOptions returns each key's default.
func DefaultOptions() (o Options) {
	for _, f := range dotted.Fields(&o) {
		_ = f.Set(f.Default()) // the config's tests read the same tags
	}
	return o
}

// MayReport reports whether a result's Parts could hold a name. A mix or a custom reward may report any name.
func (o Options) MayReport(name string) bool {
	return len(o.Mix)+len(o.Own) > 0 || o.Custom.Path != "" || o.HTTPURL != "" ||
		slices.Contains([]string{"paid_steps", "false_steps", "grammar", "diversity"}, name)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

package reward

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"treepo/internal/text/boxed"
)

// forPart returns the task as one reward of a mix sees it: extra_info.truths.NAME replaces the row's ground truth.
func (t Task) forPart(name string, place int) Task {
	t.ExtraInfo = unquoted(t.ExtraInfo)
	if gjson.ParseBytes(t.ExtraInfo).Type != gjson.JSON {
		t.ExtraInfo = nil
	}
	if own := gjson.GetBytes(t.ExtraInfo, "truths."+gjson.Escape(name)); own.Type != gjson.Null {
		t.GroundTruth = json.RawMessage(own.Raw)
	} else if name == "format" && place > 0 || string(t.GroundTruth) == "null" { // the truth is the first reward's
		t.GroundTruth = nil
	}
	return t
}

// unquoted returns the object or list inside a JSON string, which is how formats such as CSV store them.
// It returns any other value unchanged.
func unquoted(value json.RawMessage) json.RawMessage {
	if text := gjson.ParseBytes(value).Str; gjson.Parse(text).Type == gjson.JSON && json.Valid([]byte(text)) {
		return json.RawMessage(strings.TrimSpace(text))
	}
	return value
}

func (t Task) missingTruth() error {
	if len(t.GroundTruth) > 0 {
		return nil
	}
	return errors.New("the row has no ground truth, which its reward needs; give it as reward_model.ground_truth")
}

var (
	spreadsheetNumber = regexp.MustCompile(`^-?\d(?:\.\d+)?E[+-]\d\d$`)
	pythonList        = regexp.MustCompile(`^\['([^']*)'\]$`)
	failedCell        = regexp.MustCompile(`^(?:NaN|nan|#N/A|#[A-Z/0]+[!?])$`)
)

// answer returns the ground truth, unwrapped if it is a list of one item, or such a list written as a string.
func (t Task) answer() gjson.Result {
	truth := gjson.ParseBytes(t.GroundTruth)
	if list := gjson.Parse(truth.Str); list.IsArray() && gjson.Valid(truth.Str) && list.Get("0").Type == gjson.String {
		truth = list
	} else if m := pythonList.FindStringSubmatch(truth.Str); m != nil {
		return gjson.Result{Type: gjson.String, Str: strings.ReplaceAll(m[1], `\\`, `\`)}
	}
	if items := truth.Array(); truth.IsArray() && len(items) == 1 {
		return items[0]
	}
	return truth
}

// text returns a truth that is a text or a number.
func (t Task) text() (string, error) {
	truth := t.answer()
	switch text := strings.TrimSpace(truth.Str); {
	case truth.Type == gjson.Number && strings.ContainsAny(truth.Raw, "eE"), spreadsheetNumber.MatchString(text):
		return strconv.FormatFloat(truth.Float(), 'f', -1, 64), nil
	case text != "" && !failedCell.MatchString(text):
		return text, nil
	case truth.Type == gjson.Number:
		return truth.Raw, nil
	case truth.Exists():
		return "", fmt.Errorf("the ground truth %.80s is no answer; give a text or a number", t.GroundTruth)
	}
	return "", t.missingTruth()
}

// strictly decodes JSON, and refuses a field that the target lacks.
func strictly(data []byte, target any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(target)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return fmt.Errorf("%s cannot be a %s", wrong.Field, wrong.Value)
	} else if ok {
		return fmt.Errorf("it cannot be a %s", wrong.Value)
	} else if err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// texts is one text, or a list of them.
type texts []string

func (t *texts) UnmarshalJSON(data []byte) error {
	for _, item := range gjson.ParseBytes(data).Array() {
		if item.Type == gjson.JSON || item.Type == gjson.Null {
			return fmt.Errorf("%.40s is not a text or a list of texts", data)
		}
		*t = append(*t, item.String())
	}
	return nil
}

var answerLabel = regexp.MustCompile(`(?i)answer\s*\**\s*[:：]`)

// cutLabel cuts a response around its last "Answer:".
func cutLabel(response string) (before, after string, found bool) {
	labels := answerLabel.FindAllStringIndex(response, -1)
	if labels == nil {
		return "", "", false
	}
	last := labels[len(labels)-1]
	return response[:last[0]], response[last[1]:], true
}

// statedAnswer returns the last box, else the last answer tags, else what follows "Answer:", else the whole response.
func statedAnswer(response string) string {
	if content, found := boxed.Last(response); found {
		return content
	}
	if strings.Contains(response, "<answer>") {
		return boxed.LastTagged(response)
	}
	if _, rest, found := cutLabel(response); found {
		return rest
	}
	return response
}

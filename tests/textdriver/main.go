// Command textdriver lets tests/test_text.py call package text. It loads the
// folder that it is given, and answers each line of JSON on its input with one
// on its output.
package main

import (
	"bufio"
	"encoding/json"
	"log"
	"os"

	"treepo/internal/text"
)

// request holds one of Text, IDs and Messages, or none to ask for the vocabulary's facts.
type request struct {
	Text       *string `json:"text"`
	AddSpecial bool    `json:"add_special"`

	IDs         []int32 `json:"ids"`
	SkipSpecial bool    `json:"skip_special"`

	Messages             json.RawMessage `json:"messages"`
	AddGenerationPrompt  bool            `json:"add_generation_prompt"`
	ContinueFinalMessage bool            `json:"continue_final_message"`
	Variables            json.RawMessage `json:"variables"`

	// Use is what treepo does with the messages: "prompt", "continuation" or "turns". Empty, it only renders them.
	Use   string          `json:"use"`
	Tools json.RawMessage `json:"tools"`
	More  json.RawMessage `json:"more"` // the messages after a sampled turn, which ends in the EOS
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: textdriver MODEL_FOLDER < requests.jsonl")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(dir string) error {
	t, err := text.Load(dir)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(os.Stdout)
	for in := json.NewDecoder(os.Stdin); in.More(); {
		var r request
		if err := in.Decode(&r); err != nil {
			return err
		}
		if err := json.NewEncoder(out).Encode(answer(t, r)); err != nil {
			return err
		}
	}
	return out.Flush()
}

func answer(t *text.Tokenizer, r request) any {
	switch {
	case r.Text != nil:
		return t.Encode(*r.Text, r.AddSpecial)
	case r.IDs != nil:
		return map[string]any{"text": t.Decode(r.IDs, r.SkipSpecial), "chunks": stream(t, r)}
	case r.Messages != nil:
		prompt, err := chat(t, r)
		if err != nil {
			return map[string]string{"error": err.Error()}
		}
		return prompt
	}
	eos, _ := t.EOS()
	return map[string]int{"size": t.Size(), "eos": int(eos)}
}

func chat(t *text.Tokenizer, r request) (any, error) {
	o := text.ChatOptions{
		AddGenerationPrompt: r.AddGenerationPrompt, ContinueFinalMessage: r.ContinueFinalMessage,
		Variables: r.Variables, Tools: r.Tools,
	}
	eos, _ := t.EOS()
	switch r.Use {
	case "prompt":
		return t.EncodeChat(r.Messages, o)
	case "continuation":
		return t.EncodeContinuation(eos, []int32{eos}, r.Messages, r.More, o)
	case "turns":
		return t.Turns(r.Messages, []int32{eos}, o)
	}
	return t.Chat(r.Messages, o)
}

// stream returns bytes, which travel as base64: in a string, JSON would hide a split character.
func stream(t *text.Tokenizer, r request) [][]byte {
	d := t.NewDecoder(r.SkipSpecial, false)
	var chunks [][]byte
	for _, id := range r.IDs {
		chunks = append(chunks, d.Append([]byte{}, id))
	}
	return append(chunks, d.Flush([]byte{}))
}

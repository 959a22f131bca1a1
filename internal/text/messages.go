package text

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
)

// PlainMessages returns a chat, as OpenAI's clients and data sets write it, in the form that templates expect:
// a JSON array of objects that have a role and a string of content. Their other keys pass through.
func PlainMessages(data []byte) ([]byte, error) {
	var list []map[string]json.RawMessage
	if json.Unmarshal(data, &list) != nil || len(list) == 0 {
		return nil, errors.New(`use a list of one or more objects such as {"role": "user", "content": "Hello"}`)
	}
	for i, message := range list {
		if err := makePlain(message); err != nil {
			return nil, fmt.Errorf("message %d %w", i, err)
		}
	}
	return json.Marshal(list)
}

func makePlain(message map[string]json.RawMessage) error {
	// Clients send back the answers that they got, with a null for each field that those lacked.
	maps.DeleteFunc(message, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	var role string
	if json.Unmarshal(message["role"], &role) != nil || role == "" {
		return errors.New("has no role; give one such as system, user or assistant")
	}
	switch content := message["content"]; {
	case content == nil && role == "assistant":
		message["content"] = json.RawMessage(`""`)
	case content == nil:
		return errors.New("has no content; give it a string")
	case content[0] != '"':
		text, err := joinParts(content)
		if err != nil {
			return err
		}
		message["content"], err = json.Marshal(text)
		return err
	}
	return nil
}

// joinParts puts a newline between the parts, as vLLM does.
func joinParts(content json.RawMessage) (string, error) {
	var parts []struct {
		Type string  `json:"type"`
		Text *string `json:"text"`
	}
	if json.Unmarshal(content, &parts) != nil {
		return "", errors.New("has content of the wrong type; use a string or a list of text parts")
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		if part.Type != "text" || part.Text == nil {
			return "", fmt.Errorf(`has a part of type %.30q that is not text; use only {"type": "text", "text": "..."}`,
				part.Type)
		}
		texts[i] = *part.Text
	}
	return strings.Join(texts, "\n"), nil
}

package config

import (
	"regexp"

	"treepo/internal/options/dotted"
)

const hidden = "xxxxx"

var (
	secretName = regexp.MustCompile(
		`(?i)(^|[._-])((api|access|secret|private)_?key|key|(api|access|auth|hf|bearer)_?token|token|` +
			`secret|password|passwd|authorization|credentials?)$`)
	urlUser     = regexp.MustCompile(`(^|://)[^/@\s]+@`)
	urlArgument = regexp.MustCompile(`([?&][^=&]*=)[^&]*`)
	webAddress  = regexp.MustCompile(`(?i)^(https?://|[^/@\s]+:[^/@\s]+@)`)
	freeKeys    = regexp.MustCompile(`(kwargs|env_vars)\.`)
)

// Redacted is [Config.YAML] for files and logs. It hides the user and the arguments in a web address,
// and each free keyword whose name is that of a key, a token or a password.
func (c *Config) Redacted() []byte {
	settings := c.settings()
	for i, s := range settings {
		settings[i].Value = redact(s.Key, s.Value)
	}
	return dotted.FormatYAML(settings)
}

func redact(key string, value any) any {
	switch v := value.(type) {
	case []any:
		list := make([]any, len(v))
		for i := range v {
			list[i] = redact(key, v[i])
		}
		return list
	case []string:
		list := make([]any, len(v))
		for i := range v {
			list[i] = redact(key, v[i])
		}
		return list
	case map[string]any:
		inner := map[string]any{}
		for name := range v {
			inner[name] = redact(key+"."+name, v[name])
		}
		return inner
	}
	if value != nil && freeKeys.MatchString(key) && secretName.MatchString(key) {
		return hidden
	}
	if text, _ := dotted.Text(value); webAddress.MatchString(text) {
		return urlArgument.ReplaceAllString(urlUser.ReplaceAllString(text, "${1}"+hidden+"@"), "${1}"+hidden)
	}
	return value
}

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
	urlInText   = regexp.MustCompile(`(?i)https?://[^\s"]+`)
	freeKeys    = regexp.MustCompile(`(kwargs|env_vars)\.`)
)

// Redacted is [Config.YAML] for files and logs. It hides the credentials and the query values of each URL,
// and each entry under kwargs or env_vars whose name suggests an API key, a token or a password.
func (c *Config) Redacted() []byte {
	settings := c.settings()
	for i, s := range settings {
		settings[i].Value = redact(s.Key, s.Value)
	}
	return dotted.FormatYAML(settings)
}

// RedactAddresses hides the credentials and the query values of each URL in a text, as [Config.Redacted] does.
func RedactAddresses(text string) string { return urlInText.ReplaceAllStringFunc(text, redactURL) }

func redactURL(url string) string {
	return urlArgument.ReplaceAllString(urlUser.ReplaceAllString(url, "${1}"+hidden+"@"), "${1}"+hidden)
}

func redactEach[T any](key string, values []T) []any {
	list := make([]any, len(values))
	for i, value := range values {
		list[i] = redact(key, value)
	}
	return list
}

func redact(key string, value any) any {
	switch v := value.(type) {
	case []any:
		return redactEach(key, v)
	case []string:
		return redactEach(key, v)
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
		return redactURL(text)
	}
	return value
}

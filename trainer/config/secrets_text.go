package config

import "regexp"

var addressInText = regexp.MustCompile(`(?i)https?://[^\s"]+`)

// RedactAddresses hides the user and the arguments of each web address in a text, as [Config.Redacted] does.
func RedactAddresses(text string) string {
	return addressInText.ReplaceAllStringFunc(text, func(address string) string { return redact("", address).(string) })
}

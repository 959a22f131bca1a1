package config

import (
	"errors"
	"fmt"
	"strings"

	"treepo/internal/options/dotted"
	"treepo/trainer/objective"
)

// Distillation is on-policy: a frozen teacher scores the actor's own samples.
type Distillation struct {
	Enabled           bool    `key:"enabled" default:"false" help:"on-policy distillation: add KL from a teacher model to the loss"`
	TeacherPath       string  `key:"teacher_models.teacher_model.model_path" path:"true" help:"the teacher, which must have the actor's tokenizer"`
	LossMode          string  `key:"distillation_loss.loss_mode" default:"k3" help:"estimator of the KL from the teacher, named as in kl_loss_type"`
	UsePolicyGradient bool    `key:"distillation_loss.use_policy_gradient" default:"false" help:"use the negative KL estimate as each token's advantage, in place of differentiating the estimate"`
	UseTaskRewards    bool    `key:"distillation_loss.use_task_rewards" default:"true" help:"also train on the task's rewards; false trains on the distillation loss alone"`
	Coef              float64 `key:"distillation_loss.distillation_loss_coef" default:"1.0" in:"[0,)" help:"weight of the distillation loss, when use_task_rewards is on"`
	LossMaxClamp      float64 `key:"distillation_loss.loss_max_clamp" unset:"0" in:"[0,)" help:"clamp each token's KL estimate to plus or minus this value"`
	ClipRatioLow      float64 `key:"distillation_loss.clip_ratio_low" default:"0.2" in:"[0,)" help:"with use_policy_gradient, the importance ratio is clipped at 1 minus this"`
	ClipRatioHigh     float64 `key:"distillation_loss.clip_ratio_high" default:"0.2" in:"[0,)" help:"with use_policy_gradient, the importance ratio is clipped at 1 plus this"`
}

// Loss returns the term that a valid config adds, or nil.
func (d Distillation) Loss() *objective.Distillation {
	if !d.Enabled {
		return nil
	}
	loss := &objective.Distillation{MaxClamp: d.LossMaxClamp, Coef: d.Coef, Alone: !d.UseTaskRewards}
	loss.KL, _ = objective.ParseKL(d.LossMode)
	if d.UsePolicyGradient {
		loss.Surrogate = &objective.Policy{ClipLow: d.ClipRatioLow, ClipHigh: d.ClipRatioHigh, ClipC: 3}
	}
	if loss.Alone {
		loss.Coef = 1
	}
	return loss
}

func (c *Config) checkDistillation() error {
	const loss = "distillation.distillation_loss."
	d := &c.Distillation
	_, err := objective.ParseKL(d.LossMode)
	switch {
	case !d.Enabled:
		return nil
	case d.LossMode == "forward_kl_topk":
		return errors.New(loss + "loss_mode is forward_kl_topk, which treepo does not support; use k3, or k1 with " +
			"use_policy_gradient=true")
	case err != nil:
		return fmt.Errorf("%sloss_mode: %w", loss, err)
	case (d.LossMode == "k1" || d.LossMode == "kl") && !d.UsePolicyGradient:
		return fmt.Errorf("%sloss_mode is %s, whose gradient does not depend on the teacher; "+
			"set use_policy_gradient=true, or use k3", loss, d.LossMode)
	case d.TeacherPath == "":
		return errors.New("distillation.enabled needs distillation.teacher_models.teacher_model.model_path; " +
			"give the teacher's folder or hub name")
	}
	for _, s := range c.given {
		otherTeacher := dotted.Match("distillation.teacher_models.*.model_path", s.Key) &&
			!strings.Contains(s.Key, ".teacher_model.")
		otherLoss := s.Key == loss+"policy_loss_mode" && s.Value != "vanilla"
		if s.Value != nil && (otherTeacher || otherLoss) {
			return fmt.Errorf("%s is not supported: treepo distills from one teacher, with PPO's loss; remove it",
				s.Key)
		}
	}
	return nil
}

"""Five brokers under load, churn and kills: is any event lost, and does anything grow?"""

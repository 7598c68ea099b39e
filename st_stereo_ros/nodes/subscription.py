"""A subscription that fits whatever publishes on its topic."""

from collections.abc import Callable
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

_POLICIES = (
    QoSPolicyKind.HISTORY,
    QoSPolicyKind.DEPTH,
    QoSPolicyKind.RELIABILITY,
    QoSPolicyKind.DURABILITY,
)


class MatchedSubscription:
    """Takes its QoS from the publishers, except where `qos_overrides` sets it.

    No fixed QoS works: a reliable reader cannot hear a best-effort writer, and a best-effort
    reader loses large images from a reliable one. An image topic may also carry CompressedImage,
    itself or under `/compressed`.
    """

    def __init__(
        self, node: Node, kind: type, topic: str, receive: Callable[[Any], None], depth: int
    ) -> None:
        self._node, self._receive, self._depth = node, receive, depth
        self.topic: str = node.resolve_topic_name(topic)
        self._choices = [(self.topic, kind)]
        if kind is Image:
            self._choices += [(self.topic + end, CompressedImage) for end in ('', '/compressed')]
        self._overridden = {name: _overridden(node, name) for name, _ in self._choices}
        self._subscription: Any = None
        self._fitted: tuple = ()
        self._offers: list[QoSProfile] = []
        self.received = 0
        self.refresh()

    def refresh(self) -> None:
        """Subscribe anew if the publishers now call for another type or QoS."""
        for topic, kind in self._choices:
            self._offers = [
                publisher.qos_profile
                for publisher in self._node.get_publishers_info_by_topic(topic)
                if publisher.topic_type.endswith(f'/msg/{kind.__name__}')
            ]
            if self._offers:
                break
        else:
            if self._fitted:
                return
            topic, kind = self._choices[0]
        qos = QoSProfile(depth=self._depth)
        if any(offer.reliability == ReliabilityPolicy.BEST_EFFORT for offer in self._offers):
            qos.reliability = ReliabilityPolicy.BEST_EFFORT
        durabilities = {offer.durability for offer in self._offers}
        if kind is CameraInfo and durabilities == {DurabilityPolicy.TRANSIENT_LOCAL}:
            qos.durability = DurabilityPolicy.TRANSIENT_LOCAL
        fitted = topic, kind, qos.reliability, qos.durability
        if fitted != self._fitted:
            if self._subscription is not None:
                self._node.destroy_subscription(self._subscription)
            self._subscription = self._node.create_subscription(
                kind, topic, self._on_message, qos, qos_overriding_options=self._overridden[topic]
            )
            self._fitted = fitted

    def why_silent(self) -> str:
        """Return the likely reason that nothing arrives, with its remedy."""
        if not self._offers:
            return f'nothing publishes {self.topic}: start the camera, or remap the topic'
        lossy = any(offer.reliability == ReliabilityPolicy.BEST_EFFORT for offer in self._offers)
        if self._subscription.qos_profile.reliability == ReliabilityPolicy.RELIABLE:
            if lossy:
                return f'{self.topic} is best effort, but qos_overrides asks for reliable'
            return f'{self.topic} has a publisher that sends nothing'
        return (
            f'nothing arrives on {self.topic}, which is best effort and so loses large messages: '
            "make it reliable, or give its publisher this package's config/fastdds.xml"
        )

    def _on_message(self, message: Any) -> None:
        self.received += 1
        self._receive(message)


def _overridden(node: Node, topic: str) -> QoSOverridingOptions:
    """Return the policies that the user has set. rclpy would freeze any that it is told of."""
    policies = []
    for policy in _POLICIES:
        name = f'qos_overrides.{topic}.subscription.{policy.name.lower()}'
        if node.has_parameter(name):
            policies.append(policy)
            continue
        probe = node.declare_parameter(name, None, ParameterDescriptor(dynamic_typing=True))
        if probe.value is not None:
            policies.append(policy)
        node.undeclare_parameter(name)
    return QoSOverridingOptions(policies)

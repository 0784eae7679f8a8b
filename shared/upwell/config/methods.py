"""The settings of the methods, under `[methods]`. See docs/methods.md and docs/ratings.md."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from upwell.schema.queries import Filter


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class BiasSettings(_Section):
    """Each mean is taken as if there were this many more ratings, all average. Unset is learned."""

    user_shrinkage: float | None = Field(default=None, gt=0)
    item_shrinkage: float | None = Field(default=None, gt=0)


class KnnSettings(_Section):
    similarity: Literal["cosine", "pearson", "jaccard", "kl"] = "cosine"
    neighbours: int = Field(default=60, ge=1, le=500)
    shrinkage: float = Field(default=10.0, ge=0)
    damping: float = Field(default=0.2, gt=0)  # the similarity at which the baseline votes


class FusionSettings(KnnSettings):
    tag_weight: float = Field(default=0.2, ge=0, le=100)


class SvdSettings(_Section):
    factors: int = Field(default=8, ge=1, le=256)
    centred: bool = False


class _Schedule(_Section):
    epochs: int = Field(default=12, ge=1, le=1000)
    learning_rate: float = Field(default=0.03, gt=0, le=0.2)


class DescentSettings(_Schedule):
    factors: int = Field(default=16, ge=1, le=256)
    ranking_regularization: float = Field(default=4.0, gt=0)


class FactorSettings(DescentSettings):
    regularization: float = Field(default=15.0, gt=0)
    negatives: int = Field(default=3, ge=1, le=50)


class SvdppSettings(FactorSettings):
    ranking_regularization: float = Field(default=12.0, gt=0)
    neighbours: int = Field(default=0, ge=0, le=200)


class RbmSettings(_Schedule):
    hidden: int = Field(default=16, ge=1, le=256)
    regularization: float = Field(default=60.0, gt=0)
    ranking_regularization: float = Field(default=8.0, gt=0)
    negatives: int = Field(default=3, ge=1, le=50)


BlendPart = Literal["bias", "item-knn", "user-knn", "biased-mf", "svdpp", "fm", "tensor", "rbm"]


class BlendSettings(_Section):
    parts: tuple[BlendPart, ...] = Field(
        default=("bias", "item-knn", "user-knn", "svdpp", "fm", "rbm"), min_length=1
    )


class LsiSettings(_Section):
    factors: int = Field(default=64, ge=2, le=512)


class GroupSettings(_Section):
    count: int = Field(default=32, ge=2, le=512)


class ProfileSettings(_Section):
    kind: Literal["naive-bayes", "regression", "svm"] = "regression"


class EmbeddingSettings(_Section):
    attribute: str = "embedding"  # read where an item has no `embedding` field
    model: str | None = None  # makes the vectors from the items' text instead


class KnowledgeRule(_Section):
    when: Filter | None = None
    prefer: Filter
    weight: float = Field(default=1.0, ge=-1e6, le=1e6)


class MethodSettings(_Section):
    bias: BiasSettings = BiasSettings()
    item_knn: KnnSettings = KnnSettings()
    user_knn: KnnSettings = KnnSettings()
    knn_fusion: FusionSettings = FusionSettings()
    svd: SvdSettings = SvdSettings()
    biased_mf: FactorSettings = FactorSettings()
    svdpp: SvdppSettings = SvdppSettings()
    bpr: DescentSettings = DescentSettings()
    fm: FactorSettings = FactorSettings()
    tensor: FactorSettings = FactorSettings()
    rbm: RbmSettings = RbmSettings()
    rating_blend: BlendSettings = BlendSettings()
    lsi: LsiSettings = LsiSettings()
    topics: GroupSettings = GroupSettings()
    cluster: GroupSettings = GroupSettings()
    profile: ProfileSettings = ProfileSettings()
    embedding: EmbeddingSettings = EmbeddingSettings()
    rules: tuple[KnowledgeRule, ...] = ()
